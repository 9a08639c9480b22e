import os
import re
import tracemalloc
from collections import deque

import pytest
from hypothesis import given
from hypothesis import strategies as st

from uwaga import UwagaError
from uwaga.data import Source, open_table, source

LINES = ["Zażółć gęślą jaźń", "", '  "two"\t', "last"]


def lines_of(path, encoding=None):
    return [text for _, text in Source(path, encoding).lines()]


@pytest.mark.parametrize("chunk", [1, 5, source.CHUNK])
@pytest.mark.parametrize("line_break", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "codec", "option"),
    [
        ("", "utf-8", None),
        ("\ufeff", "utf-8", None),
        ("\ufeff", "utf-16-le", None),
        ("\ufeff", "utf-16-be", None),
        ("\ufeff", "utf-8", "cp1250"),
        ("", "cp1250", "CP1250"),
        ("", "utf-16-le", "utf-16le"),
    ],
)
def test_a_file_as_people_save_it(tmp_path, monkeypatch, chunk, line_break, mark, codec, option):
    monkeypatch.setattr(source, "CHUNK", chunk)
    for end in ("", line_break):
        (tmp_path / "a").write_bytes((mark + line_break.join(LINES) + end).encode(codec))
        assert list(Source(tmp_path / "a", option).lines()) == list(enumerate(LINES, 1))


@given(st.text("aż🦊\n\r\x0b\x0c\x1c\x85\u2028\u2029"), st.integers(1, 9))
def test_only_cr_and_lf_end_a_line_wherever_the_reads_fall(tmp_path_factory, text, chunk):
    (path := tmp_path_factory.getbasetemp() / "drawn.txt").write_bytes(text.encode())
    want = re.split("\r\n|\r|\n", text)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(source, "CHUNK", chunk)
        assert lines_of(path) == (want if want[-1] else want[:-1])


@pytest.mark.parametrize("chunk", [4, source.CHUNK])
@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ("one\r\ntwo\rżaba\n".encode("cp1250"), r"line 3: not UTF-8 \(byte 0xBF\).*--encoding cp1250"),
        ("one\ntwo\nż".encode()[:-1], "line 3: not UTF-8"),
        ("one\ntwo\nż".encode("utf-16")[:-1], "line 3: not UTF-16"),
        (b"one\ntwo\nthr\0ee\n", "line 3: zero bytes"),
    ],
)
def test_a_fault_is_named_by_its_line_after_the_lines_before_it(tmp_path, monkeypatch, chunk, saved, message):
    monkeypatch.setattr(source, "CHUNK", chunk)
    (tmp_path / "a").write_bytes(saved)
    lines = Source(tmp_path / "a").lines()
    assert [next(lines), next(lines)] == [(1, "one"), (2, "two")]
    with pytest.raises(UwagaError, match=message):
        next(lines)


@pytest.mark.parametrize("saved", [b"\x89PNG\r\n\x1a\n\0\0\0\r", "ab".encode("utf-16-le"), "ab".encode("utf-32")])
def test_binary_is_not_mistaken_for_a_code_page(tmp_path, saved):
    (tmp_path / "a").write_bytes(saved)
    with pytest.raises(UwagaError, match="zero bytes, so it is binary"):
        lines_of(tmp_path / "a")


@pytest.mark.parametrize("label", ["klingon", "iso-2022-kr", "\udcff", 8])
def test_an_unknown_encoding(label):
    with pytest.raises(UwagaError, match="is not known; try"):
        Source(__file__, label)


def test_a_missing_file_and_a_folder(tmp_path):
    with pytest.raises(UwagaError, match="there is no file"):
        Source(tmp_path / "none")
    with pytest.raises(UwagaError, match="is a folder"):
        Source(tmp_path)


def test_the_limits_are_exact_and_nothing_is_read_far_past_them(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "CHUNK", 4)
    monkeypatch.setattr(source, "LONGEST", 10)
    (path := tmp_path / "a").write_text("0123456789\n" * 2)
    assert lines_of(path) == ["0123456789"] * 2
    path.write_bytes(b"a\n0123456789a" + b"b" * 8 + b"\0")
    with pytest.raises(UwagaError, match="line 2: over 10 characters"):
        lines_of(path)
    with pytest.raises(UwagaError, match="over 10 characters long, too much for one text"):
        Source(path).whole()


def test_a_pipe_gives_each_line_without_waiting_for_the_next():
    reading, writing = os.pipe()
    bursts = open_table(f"/dev/fd/{reading}").bursts()
    for sent, want in ((b"a\n", ["a"]), (b"b\nc\rd", ["b", "c"]), (b"e\r", ["de"]), (b"\nf\n", ["f"])):
        os.write(writing, sent)
        assert [row.text("text") for row in next(bursts)] == want
    os.close(writing)
    assert list(bursts) == []
    os.close(reading)


@pytest.mark.parametrize("name", ["a.txt", "a.jsonl", "a.json", "a.tsv", "a.csv"])
def test_memory_does_not_grow_with_the_file(tmp_path, name):
    line = f'{{"text":\t"{"word " * 200}"}}' if "json" in name else f"{'word ' * 200}\t1"
    (tmp_path / name).write_text(f"{line}\n" * 4000)
    tracemalloc.start()
    try:
        (last,) = deque(open_table(tmp_path / name).rows(), 1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert last.where.endswith("line 4,000")
    assert peak < 1_500_000
