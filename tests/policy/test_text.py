import codecs
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dimos_policy.errors import Refused
from dimos_policy.text import read_json, read_text

TEXT = "x = 'é'\n\ty = 2\n"


def read(reader, folder, data, max_bytes=1 << 20):
    path = folder / "my fïle"
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    return reader(path, what="policy file", max_bytes=max_bytes)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_every_editors_encoding_and_line_end_give_the_same_text(tmp_path, encoding, end):
    assert read(read_text, tmp_path, TEXT.replace("\n", end).encode(encoding)) == TEXT


@pytest.mark.parametrize("first", ["", "#!/usr/bin/env python\r\n", "\n"])
def test_a_coding_line_is_obeyed_and_the_text_can_be_stored_as_utf8(tmp_path, first):
    text = read(read_text, tmp_path, f"{first}# -*- coding: latin-1 -*-\nx = 'é'\n".encode("latin-1"))
    names = {}
    exec(text.encode(), names)
    assert names["x"] == "é"


@pytest.mark.parametrize("text", ["x = 1\n# coding: latin-1\n'é'", "#\n#\n# coding: latin-1\n'é'"])
def test_a_coding_line_that_python_ignores_is_ignored(tmp_path, text):
    assert read(read_text, tmp_path, text) == text


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"a\r\nb\r\n\xe9\n", "byte 0xe9 in position .*Save the policy file as UTF-8"),
        (codecs.BOM_UTF16_LE + b"a\0\n\0b", "utf-16.*truncated"),
        (b"# coding: klingon\n", "unknown encoding: klingon"),
        (b"# coding: hex\n", "'hex' is not a text encoding"),
        (b"one\ntwo\0", "a null byte"),
        (b"x" * 101, "limit of 100 bytes"),
    ],
)
def test_a_file_that_is_not_text_is_refused_with_its_cause(tmp_path, data, cause):
    with pytest.raises(Refused, match=cause):
        read(read_text, tmp_path, data, max_bytes=100)


@pytest.mark.parametrize(("name", "cause"), [("absent", "does not exist"), (".", "is a directory")])
def test_a_path_that_is_no_file_is_refused(tmp_path, name, cause):
    with pytest.raises(Refused, match=cause):
        read_text(tmp_path / name, what="spec", max_bytes=10)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{\n "a": 1,\n "\\u0061": 2}', "the key 'a' is given twice"),
        ('{"a": 1,\n}', "Remove the comma"),
        ("{'a': 1}", "line 1, column 2: .*double quotes"),
        ('{// why\n"a": 1}', "no comments"),
        ('{"a": True}', "true, false and null"),
        ('{"a": NaN}', "NaN is not a finite number"),
        ("[1e999]", "not a finite number"),
        ("[" + "9" * 5000 + "]", "not a finite number"),
        ("[" * 100_000, "nested deeper than 64"),
        ("[" * 65 + "]" * 65, "nested deeper than 64"),
        ('{"a": "b', "column 7: Unterminated string"),
        (" \n", "is empty"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_json_is_refused_with_its_place_and_cause(tmp_path, text, cause):
    with pytest.raises(Refused, match=cause):
        read(read_json, tmp_path, text)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_json_reads_the_same_in_every_editors_encoding(tmp_path, encoding):
    assert read(read_json, tmp_path, '{"é": [0, 1.5]}\r\n'.encode(encoding)) == {"é": [0, 1.5]}


_TEXT = st.text('ab"\\:[{]},NaI1é\n', max_size=6)
_SCALARS = st.none() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | _TEXT


@settings(derandomize=True, deadline=None, database=None)
@given(st.recursive(_SCALARS, lambda inner: st.lists(inner) | st.dictionaries(_TEXT, inner), max_leaves=10))
def test_valid_json_reads_back(tmp_path_factory, value):
    assert read(read_json, tmp_path_factory.getbasetemp(), json.dumps(value, ensure_ascii=False)) == value
