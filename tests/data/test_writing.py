import csv
import json
import tracemalloc
import zipfile
from datetime import date
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from uwaga import UwagaError
from uwaga.data import answering, open_table, parquet
from uwaga.data.writing import Output, Plan, Results
from uwaga.data.writing.plan import VECTOR

FORMATS = ["csv", "tsv", "json", "jsonl", "parquet", "xlsx"]
LABEL, EMBEDDING = Results({"label": str}), Results({"embedding": VECTOR})


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def copy(data, name, result=lambda row: "yes", results=LABEL):
    table = open_table(data)
    output = Output(name, Plan(table, results))
    for row in table.rows():
        output.expect(row)
    with output:
        for row in table.rows():
            output.write(row, result(row))
    return name


def fields(name):
    return [dict(row.fields) for row in open_table(name).rows()]


def save(name, text):
    with open(name, "w", encoding="utf-8") as file:
        file.write(text)
    return name


def saved(name):
    with open(name, encoding="utf-8", newline="") as file:
        return file.read()


@pytest.mark.parametrize("ending", FORMATS)
def test_every_row_and_column_is_kept_in_order(ending):
    rows = [{"id": "007", "text": 'Żółw,\n"śpi"\t;', "Label": "NA"}, {"id": "1.10", "text": " a ", "Label": "<r>&</r>"}]
    found = fields(copy(rows, f"a.{ending}"))
    assert [list(each.items()) for each in found] == [[*row.items(), ("predicted_label", "yes")] for row in rows]


@pytest.mark.parametrize("ending", FORMATS)
def test_an_interrupted_run_leaves_a_valid_file_of_what_was_finished(ending, tmp_path):
    def result(row):
        if row.text("text") == "300":
            raise KeyboardInterrupt
        return "yes"

    with pytest.raises(KeyboardInterrupt):
        copy([{"text": str(number)} for number in range(400)], f"a.{ending}", result)
    assert fields(f"a.{ending}") == [{"text": str(number), "label": "yes"} for number in range(300)]
    assert [each.name for each in tmp_path.iterdir()] == [f"a.{ending}"]


def test_json_is_valid_after_every_row():
    sizes = []
    copy([{"n": 1}] * 4, save("a.json", "[]"), lambda row: sizes.append(len(json.loads(saved("a.json")))) or "yes")
    assert sizes == [0, 1, 2, 3]


@pytest.mark.parametrize("ending", FORMATS)
def test_a_header_with_no_rows(ending):
    assert fields(copy(save("in.csv", "id,text\n"), f"a.{ending}")) == []


def test_json_rows_stay_as_they_were_typed():
    typed = '{"id":1.10,"big":1e999,"text":"\\u017c","half":"\\ud83d"'
    assert (
        saved(copy(save("a.jsonl", f"{typed} }}\n{{}}"), "b.jsonl"))
        == f'{typed}, "label": "yes"}}\n{{"label": "yes"}}\n'
    )
    assert saved(copy("a.jsonl", "b.csv")) == "id,big,text,half,label\n1.10,1e999,ż,\\ud83d,yes\n,,,,yes\n"


def test_a_header_stays_as_it_was_and_none_is_made_up():
    assert saved(copy(save("a.csv", ";text;text\n0;a;b\n"), "b.csv")) == ",text,text,label\n0,a,b,yes\n"
    assert saved(copy(save("a.csv", "Go.,Run.,4.0\n"), "b.csv")) == "Go.,Run.,4.0,yes\n"
    corpus = save("a.tsv", '"Tea?" "Yes."\t- Tak.\n')
    assert saved(copy(corpus, "b.tsv", lambda row: '- "Ja"\tx\ny')) == '"Tea?" "Yes."\t- Tak.\t- "Ja" x y\n'


def test_text_never_becomes_a_formula():
    rows = [{"text": text, "n": -1} for text in ("=1+1", "@SUM(A1)", " +A1", "-A1", "-1.5", "http://a.example")]
    want = ["'=1+1", "'@SUM(A1)", "' +A1", "'-A1", "-1.5", "http://a.example"]
    written = saved(copy(rows, "a.csv", lambda row: row.text("text"))).splitlines()[1:]
    assert list(csv.reader(written)) == [[text, "-1", text] for text in want]
    assert saved(copy(save("b.csv", "text\n=1+1\n"), "c.csv", lambda row: "=2")) == "text,label\n=1+1,'=2\n"
    sheet = zipfile.ZipFile(copy(rows, "a.xlsx", lambda row: "{=1+1}")).read("xl/worksheets/sheet1.xml")
    assert b"<f" not in sheet
    assert b"hyperlink" not in sheet
    assert fields("a.xlsx") == [{**row, "label": "{=1+1}"} for row in rows]


def test_what_a_sheet_cannot_hold_is_refused_or_kept_as_text():
    with pytest.raises(UwagaError, match="row 2: 32,768 characters, but a sheet's cell holds 32,767"):
        copy([{"text": "a" * 32_767}, {"text": "a" * 32_768}], "a.xlsx")
    row = {"id": 12345678901234567, "day": date(2024, 1, 2), "old": date(1850, 1, 2), "ok": True, "tags": ["a"]}
    want = {**row, "id": "12345678901234567", "old": "1850-01-02", "tags": '["a"]', "label": "yes"}
    assert fields(copy([row], "a.xlsx")) == [want]


def test_parquet_keeps_its_types_and_gains_those_of_json():
    columns = {
        "text": ["a", None],
        "n": pa.array([1, None], pa.int8()),
        "price": [Decimal("1.10"), None],
        "when": pa.array([1, None], pa.timestamp("ns")),
        "times": pa.array([[1], None], pa.list_(pa.timestamp("ns"))),
        "event": pa.array([{"n": 1, "at": 1}, None], pa.struct({"n": pa.int8(), "at": pa.timestamp("ns")})),
        "inner": [{"a": [b"\0"]}, None],
        "kind": pa.array(["x", "x"]).dictionary_encode(),
    }
    pq.write_table(pa.table(columns), "a.parquet")
    assert pq.read_table(copy("a.parquet", "b.parquet")).drop_columns("label").equals(pq.read_table("a.parquet"))
    assert '"price": 1.10' in saved(copy("a.parquet", "b.jsonl"))
    save("a.jsonl", '{"n": 1, "x": 1, "mixed": 1}\n{"n": 2, "x": 0.5, "mixed": "a", "late": true}')
    want = {"n": [1, 2], "x": [1.0, 0.5], "mixed": ["1", "a"], "late": [None, True], "label": ["yes"] * 2}
    assert pq.read_table(copy("a.jsonl", "b.parquet")).to_pydict() == want


def test_vectors_come_back_exactly_and_a_missing_one_keeps_its_place():
    vectors = np.random.default_rng(0).normal(size=(150, 7)).astype(np.float32)
    vectors[[0, 70, 149]] = np.nan

    def result(row):
        return None if np.isnan(vector := vectors[row.fields["at"]]).any() else vector

    rows = [{"at": at} for at in range(150)]
    np.testing.assert_array_equal(np.load(copy(rows, "a.npy", result, EMBEDDING)), vectors, strict=True)
    for name in ("a.parquet", "a.jsonl"):
        found = [row["embedding"] or [np.nan] * 7 for row in fields(copy(rows, name, result, EMBEDDING))]
        np.testing.assert_array_equal(np.array(found, np.float32), vectors)
    with pytest.raises(UwagaError, match="only the vectors of embed"):
        copy(rows, "b.npy")


@pytest.mark.parametrize("ending", ["csv", "json", "xlsx"])
def test_memory_does_not_grow_with_the_rows(ending):
    peaks = []
    for count in (600, 600, 3000):  # the first run imports
        save("in.jsonl", "".join(f'{{"text": "{number} {"word " * 100}"}}\n' for number in range(count)))
        tracemalloc.start()
        copy("in.jsonl", f"a.{ending}")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 300_000


def test_rows_stay_beside_their_results_and_few_are_held(monkeypatch):
    monkeypatch.setattr(answering, "HELD", 5)
    furthest = []

    def read(number):
        furthest.append(number)
        if number % 7 == 0:
            raise UwagaError("unread")
        return None if 10 < number < 60 else number

    def task(inputs, on_error):
        for number in list(inputs):
            yield on_error(UwagaError("refused")) if number % 5 == 0 else -number

    found = []
    for number, result in answering.answered(task, range(70), read, str):
        found.append(str(result))
        assert furthest[-1] - number < 20
    assert found[:8] == ["unread", "-1", "-2", "-3", "-4", "5: refused", "-6", "unread"]
    assert found[58:63] == ["None", "None", "60: refused", "-61", "-62"]
    assert len(found) == 70


def test_parquet_that_swells_is_refused(monkeypatch):
    pq.write_table(pa.table({"text": ["a" * 2_000_000]}), "a.parquet", compression="zstd")
    monkeypatch.setattr(parquet, "UNPACKED", 1_000_000)
    with pytest.raises(UwagaError, match="a row group that unpacks to 2,000,"):
        open_table("a.parquet")
