import json

import pytest

from uwaga import UwagaError
from uwaga.data import Row, open_table
from uwaga.data.json_lines import json_line
from uwaga.data.rows import text_column


@pytest.fixture
def rows(tmp_path):
    def rows(**files):
        """`a_tsv` is saved as a.tsv."""
        paths = [tmp_path / name.replace("_", ".") for name in files]
        for path, text in zip(paths, files.values(), strict=True):
            path.write_bytes(text.encode())
        return list(open_table(paths).rows())

    return rows


def pairs(rows):
    return [(row.text("source"), row.text("target")) for row in rows]


def test_two_files_stay_aligned(rows):
    found = rows(a_en="one\u2028still\n\n\nthree\x0c\n\n\n", a_de="eins\r\n\r\nzwei\r\ndrei")
    assert pairs(found) == [("one\u2028still", "eins"), ("", "zwei"), ("three\x0c", "drei")]
    assert found[-1].where.endswith("a.de, line 4")


@pytest.mark.parametrize(("first", "second"), [(2, 1200), (3, 2), (0, 1)])
def test_unequal_files_give_both_counts(rows, first, second):
    with pytest.raises(UwagaError, match=f"a.en has {first:,} lines and .*a.de has {second:,};"):
        rows(a_en="x\n" * first, a_de="y\n" * second)


def test_a_tsv_has_no_header_and_no_quoting(rows, caplog):
    found = rows(a_TSV='"Tea?" "Yes."\t"Herbaty?" "Tak."\n\n\t\n"Go\tIdź\t\t\n')
    assert pairs(found) == [('"Tea?" "Yes."', '"Herbaty?" "Tak."'), ('"Go', "Idź")]
    assert not caplog.text
    assert len(rows(a_tsv="Source\tTarget\ntext\ttekst\n")) == 2
    assert caplog.text.count("looks like a header") == 1
    assert pairs(rows(a_tsv='"Say ""no""."\tNie\n' * 2)) == [('"Say ""no""."', "Nie")] * 2
    assert caplog.text.count("looks quoted") == 1


@pytest.mark.parametrize(("line", "tabs"), [("alone", 0), ("a\tb\tc", 2)])
def test_a_tsv_line_is_two_texts(rows, line, tabs):
    with pytest.raises(UwagaError, match=f"line 2: {tabs} tabs"):
        rows(a_tsv=f"a\tb\n{line}\n")


def test_a_json_row_is_written_back_as_it_was_typed(rows):
    typed = '{"id":1.10,"big":1e999,"long":' + "9" * 5000 + ',"TEXT ":"\\u017c\u2028","half":"\\ud83d","id":NaN'
    (row,) = rows(a_jsonl=f"\n  \n {typed} }} \r\n\n")
    assert (row.text("text"), row.text("big"), row.text("id")) == ("ż\u2028", "1e999", "")
    assert json_line(row, "text", "summary", 'ó\n"') == typed + ', "summary": "ó\\n\\""}'
    assert row.where.endswith("line 3")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"text": "a"', "not JSON"),
        ('{"text": "a"} {"text": "b"}', r"not JSON \(extra data at character 15\)"),
        ('"a"', "not an object"),
        ('{"a":' + "[" * 100 + "]" * 100 + "}", "nested more than 100 deep"),
        ("[" * 1_000_000, "nested more than 100 deep"),
    ],
    ids=lambda value: value[:16],
)
def test_a_bad_json_line_is_named(rows, line, message):
    deepest = '{"a":' + "[" * 99 + "]" * 99 + ', "b": [{}, "{{{"]}'
    with pytest.raises(UwagaError, match=f"a.jsonl, line 3: {message}"):
        rows(a_jsonl=f"{deepest}\n\n{line}\n")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"body": "a"}, "no column 'text'; it has 'body'"),
        ({"Text": "a", "TEXT": "b"}, "could be 'Text', 'TEXT'"),
        ({"text": ["a"]}, "holds a list"),
        ({"text": {"en": "a"}}, "holds an object"),
        ({"text": "\ud83d"}, "half a character"),
    ],
)
def test_a_column_that_gives_no_text(fields, message):
    with pytest.raises(UwagaError, match=f"here: .*{message}"):
        Row(fields, "here").text("text")


@pytest.mark.parametrize(
    ("fields", "want"),
    [
        ({"id": "a1", "Article": "a", "summary": "b"}, "Article"),
        ({"id": 7, "review": "a", "tags": ["b"]}, "review"),
        ({"translation": {"de": "a", "en": "b"}}, "translation.en"),
        ({"title": "a", "review": "b"}, None),
        ({"source": "Reuters", "body": "b"}, None),
        ({}, None),
    ],
)
def test_the_text_column_is_inferred_only_where_there_is_no_doubt(rows, fields, want):
    (row,) = rows(a_jsonl=json.dumps(fields))
    if want:
        assert text_column(row, ["translation.en"]) == want
    else:
        with pytest.raises(UwagaError, match="say with --column"):
            text_column(row)


def test_a_guess_at_the_column_does_not_outlive_a_row_with_a_usual_name():
    guess = text_column(Row({"date": "2024-01-02"}, "first"))
    assert text_column(Row({"date": None, "note": "a"}, "second"), so_far=guess) == "date"
    with pytest.raises(UwagaError, match="third: say with --column"):
        text_column(Row({"date": "2024-01-03", "text": "Hello"}, "third"), so_far=guess)


@pytest.mark.parametrize("ending", ["csv", "XLSX", "parquet", "pdf", "docx", "json", "jsonl_gz"])
def test_other_formats_are_refused_by_name(rows, ending):
    with pytest.raises(UwagaError, match=f"{ending.lower().split('_')[-1]} files are not supported"):
        rows(**{f"a_{ending}": "text\nHello\n"})


def test_rows_in_memory():
    table = open_table({"Source": text, "target": number} for text, number in [("a", 1), (float("nan"), 2.5)])
    assert pairs(table.rows()) == pairs(table.rows()) == [("a", "1"), ("", "2.5")]
    assert pairs(open_table([("a", "b"), ["c", "d"]]).rows()) == [("a", "b"), ("c", "d")]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"text": "a"}, "not dict"),
        (7, "not int"),
        (["a", "b", "c"], "give texts as rows"),
        ([{"text": "a"}, "b"], "row 2 must be a dict"),
        ([("a", "b"), ("a", "b", "c")], "row 2 is"),
    ],
)
def test_what_is_no_table(data, message):
    with pytest.raises(UwagaError, match=message):
        list(open_table(data).rows())
