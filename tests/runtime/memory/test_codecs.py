import collections
import contextlib
import os
import pickle
import random
import struct
import tracemalloc

import lz4.frame
import numpy as np
import pytest

from dimos_runtime.memory import messages as m
from dimos_runtime.memory.codecs import decode
from dimos_runtime.memory.lcm import encode_message
from tests.support.memory_answers import plain

GRID = np.arange(24.0).reshape(2, 3, 4)
PLAIN = [
    None,
    True,
    -1,
    300,
    2**20,
    -(2**80),
    2**4000,
    0.1,
    1j,
    "",
    "é" * 300,
    b"x" * 300,
    [[], (), (1,), (1, 2), (1, 2, 3), (1, 2, 3, 4), [5]],
    {"a": {1, 2}, (1, (2, 3)): frozenset("a"), 5: {"b": 1}},
    collections.OrderedDict(z=1, a=2),
    [str(i) for i in range(300)] * 2,
    [
        GRID,
        GRID,
        GRID.T,
        GRID[::2, 1:],
        GRID.transpose(1, 0, 2),
        GRID.astype(">i2"),
        np.zeros((0, 3)),
        np.array(2),
    ],
    [np.array(["ab", "c"]), np.array([True]), np.float32(1.5), np.int64(3), np.str_("a")],
]


@pytest.mark.parametrize("protocol", [4, 5])
def test_pickled_plain_data_reads_as_pickle_reads_it(protocol):
    for value in [*PLAIN, bytearray(b"ab")] if protocol == 5 else PLAIN:
        blob = pickle.dumps(value, protocol)
        ours, theirs = decode("", "pickle", blob), pickle.loads(blob)
        assert type(ours) is type(theirs)
        if value is PLAIN[-2]:
            assert [(a.shape, a.tolist()) for a in ours] == [(a.shape, a.tolist()) for a in theirs]
        else:
            assert plain(ours) == plain(theirs)


def test_a_pickle_that_would_run_code_is_refused_by_name(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(ValueError, match=r"pickled posix\.mkdir"):
        decode("", "pickle", pickle.dumps({"x": MakesAFolder()}))
    assert os.listdir(tmp_path) == []


def doubled(times):
    value = (1,)
    for _ in range(times):
        value = (value, value)
    return value


class HugeArray:
    def __reduce__(self):
        return np.ndarray, ((2**31,),)


@pytest.mark.parametrize(
    ("codec", "blob", "words"),
    [
        ("pickle", pickle.dumps(np.array([None])), "array of type O"),
        ("pickle", pickle.dumps(HugeArray()), "wrong arguments"),
        ("pickle", b"\x80\x05Nr\xff\xff\xff\x7f.", "opcode"),
        ("pickle", b"\x80\x05\x96" + struct.pack("<Q", 2**33) + b".", "damaged"),
        ("pickle", b"\x80\x04}" + pickle.dumps(doubled(60), 4)[2:-1] + b"Ns.", "key of more than"),
        (
            "lcm",
            encode_message(m.Path())[:8] + struct.pack(">i", 2**31 - 1) + encode_message(m.Path())[12:],
            "damaged",
        ),
        ("lcm", bytes(20), "message type is not one of Bool, CameraInfo"),
        ("lz4+json", lz4.frame.compress(bytes(2**24))[:40], "claims more bytes"),
        ("lz4+json", b"nonsense", "LZ4 frame is damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_small_blob_cannot_ask_for_much_memory(codec, blob, words):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=words):
            decode("", codec, blob)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_damaged_blob_decodes_or_raises_value_error_and_a_cut_one_always_raises():
    rng = random.Random(0)
    messages = [
        m.Image(np.zeros((2, 2, 3), np.uint8)),
        m.PointCloud2(np.ones((2, 3)), colors=np.ones((2, 3))),
        m.OccupancyGrid(np.zeros((2, 2), np.int8)),
        m.JointState(["a"], [1.0]),
        m.Odometry(),
        m.CameraInfo(),
    ]
    blobs = [("lcm", encode_message(message)) for message in messages]
    blobs += [("pickle", pickle.dumps(value, protocol)) for value in PLAIN[12:] for protocol in (4, 5)]
    for codec, blob in blobs:
        for _ in range(250):
            damaged = bytearray(blob)
            damaged[rng.randrange(len(blob))] = rng.choice([0, 255, rng.randrange(256)])
            with contextlib.suppress(ValueError):
                decode("", codec, bytes(damaged))
        for size in rng.sample(range(len(blob) - 1), 20):
            with pytest.raises(
                ValueError, match=r"damaged|not fit|not one of|not a pickle|codec can't decode"
            ):
                decode("", codec, blob[:size])
