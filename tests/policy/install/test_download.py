"""Downloading from a server on loopback, and unpacking archives of our own making."""

import random
import tarfile
from contextlib import contextmanager

import pytest

from dimos_policy import InfrastructureError, Refused
from dimos_policy.install import fetching
from dimos_policy.install.fetching import check_unchanged, download, unpack
from dimos_policy.progress import Progress
from dimos_policy.store.files import sha256
from tests.support.questions import file_server, tarball

MIB = 1 << 20
DATA = random.Random(0).randbytes(3 * MIB)


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr(fetching, "_PAUSE_S", 0)
    monkeypatch.setenv("no_proxy", "*")


def fetch(server, folder, progress=None):
    download(server.url, folder / "file", sha256(DATA), progress or Progress())
    assert [path.name for path in folder.iterdir()] == ["file"]
    assert (folder / "file").read_bytes() == DATA


def test_download_that_is_cut_off_goes_on_from_its_last_byte_and_shows_progress(tmp_path):
    bars = []

    class Counting(Progress):
        @contextmanager
        def bar(self, label, total, done=0):
            bars.append([done, total])
            yield lambda: bars[-1].append("+")

    with file_server(DATA, most=[MIB + 5, 7, 1, 1]) as server:
        fetch(server, tmp_path, Counting())
    assert server.starts == [0, MIB + 5, MIB + 12, MIB + 13, MIB + 14]
    assert (bars[0], bars[-1]) == ([0, 3, "+"], [1, 3, "+", "+"])


def test_download_that_stalls_keeps_its_bytes_for_the_next_command(tmp_path):
    with file_server(DATA, most=[1000, 0, 0, 0]) as server:
        with pytest.raises(InfrastructureError, match="1,000 bytes are kept"):
            fetch(server, tmp_path)
        assert not (tmp_path / "file").exists()
        fetch(server, tmp_path)
    assert server.starts == [0, 1000, 1000, 1000, 1000]


def test_server_that_ignores_ranges_is_read_from_the_start(tmp_path):
    with file_server(DATA, most=[1000], ranges=False) as server:
        fetch(server, tmp_path)


def test_server_that_ignores_ranges_and_always_cuts_off_is_given_up(tmp_path):
    with file_server(DATA, most=[1000] * 9, ranges=False) as server, pytest.raises(InfrastructureError):
        fetch(server, tmp_path)
    assert len(server.starts) == 4


def test_whole_file_that_was_never_renamed_is_not_fetched_again(tmp_path):
    (tmp_path / "file.part").write_bytes(DATA)
    with file_server(DATA) as server:
        fetch(server, tmp_path)
    assert server.starts == [len(DATA)]


@pytest.mark.parametrize("where", ["server", "disk"])
def test_corrupt_download_is_refused_and_the_next_starts_afresh(tmp_path, where):
    if where == "disk":
        (tmp_path / "file.part").write_bytes(b"spoilt")
    with file_server(DATA if where == "disk" else b"spoilt" + DATA[6:]) as server:
        with pytest.raises(Refused, match=f"must have {sha256(DATA)}"):
            fetch(server, tmp_path)
        assert list(tmp_path.iterdir()) == []
        server.data = DATA
        fetch(server, tmp_path)


def unpacked(folder, data):
    (folder / "a.tar.gz").write_bytes(data)
    unpack(folder / "a.tar.gz", folder / "out")
    return folder / "out"


def test_links_within_an_archive_survive_unpacking(tmp_path):
    links = [("d/soft", tarfile.SYMTYPE, "../e/file"), ("d/hard", tarfile.LNKTYPE, "e/file")]
    out = unpacked(tmp_path, tarball((".", tarfile.DIRTYPE, ""), ("./e/file", b"text"), *links))
    assert [(out / name).read_bytes() for name in ("e/file", "d/soft", "d/hard")] == [b"text"] * 3


@pytest.mark.parametrize(
    "entries",
    [
        [("../escaped", b"x")],
        [("a/../../escaped", b"x")],
        [("{tmp}/escaped", b"x")],
        [("link", tarfile.SYMTYPE, ".."), ("link/escaped", b"x")],
        [("link", tarfile.SYMTYPE, "{tmp}")],
        [("link", tarfile.LNKTYPE, "../a.tar.gz")],
        [("here", tarfile.SYMTYPE, "."), ("up", tarfile.SYMTYPE, "here/..")],
        [("pipe", tarfile.FIFOTYPE, "")],
    ],
)
def test_archive_that_leaves_its_folder_is_refused_and_nothing_stays(tmp_path, entries):
    entries = [[p.format(tmp=tmp_path) if isinstance(p, str) else p for p in entry] for entry in entries]
    with pytest.raises(Refused, match="is refused: its entry"):
        unpacked(tmp_path, tarball(("first", b"fine"), *entries))
    assert [path.name for path in tmp_path.iterdir()] == ["a.tar.gz"]


def test_truncated_archive_is_refused(tmp_path):
    with pytest.raises(Refused, match="not a whole tar archive"):
        unpacked(tmp_path, tarball(("file", DATA[:100_000]))[:50_000])
    assert not (tmp_path / "out").exists()


def test_file_that_changes_after_unpacking_is_named(tmp_path):
    out = unpacked(tmp_path, tarball(("a/key", b"1"), ("b/key", b"2")))
    (out / "b" / "key").write_bytes(b"3")
    check_unchanged(out, out / "a")
    with pytest.raises(Refused, match="b/key has changed"):
        check_unchanged(out, out / "b")
