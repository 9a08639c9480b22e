import json

import pytest

from uwaga import UwagaError
from uwaga.data import Layout, Row, json_files, open_table, source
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


def test_a_json_row_is_read_as_it_was_typed(rows):
    typed = '{"id":1.10,"big":1e999,"long":' + "9" * 5000 + ',"TEXT ":"\\u017c\u2028","half":"\\ud83d","id":NaN'
    (row,) = rows(a_jsonl=f"\n  \n {typed} }} \r\n\n")
    assert (row.text("text"), row.text("big"), row.text("id")) == ("ż\u2028", "1e999", "")
    assert row.json == typed + " }"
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
    first, bad, last = rows(a_jsonl=f"{deepest}\n\n{line}\n{deepest}")
    assert (first.fault, bad.fields, last.fault) == (None, {"unreadable": line}, None)
    with pytest.raises(UwagaError, match=f"a.jsonl, line 3: {message}"):
        bad.text("text")


@pytest.mark.parametrize("chunk", [1, 7, source.CHUNK])
@pytest.mark.parametrize("layout", ["[%s,\n%s]", '{"version": 1.25, "data": [\n%s,\n%s], "end": []}', "%s\n%s\n"])
def test_json_is_a_list_of_objects_wherever_the_reads_fall(rows, monkeypatch, chunk, layout):
    monkeypatch.setattr(source, "CHUNK", chunk)
    found = rows(a_json=layout % ('{"text": "a]},\\"",\n  "n": 1.10}', '{"text": "ż", "n": 12345, "items": [1]}'))
    assert [(row.text("text"), row.text("n")) for row in found] == [('a]},"', "1.10"), ("ż", "12345")]
    assert found[0].json == '{"text": "a]},\\"", "n": 1.10}'
    assert found[1].where.endswith(f"line {3 + layout.startswith('{')}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[{"text": "a"},\n{"text":\n b}]', "line 3: not JSON"),
        ('[{"text": "a"}\n{"text": "b"}]', "line 2: not JSON .expecting ','"),
        ('[{"text": "a"},', "line 1: not JSON"),
        ("text\nHello", "line 1: not JSON"),
        ("[" * 100_000, "nested more than 100 deep"),
        ('[{"text": "' + "a" * 300_000 + '"}]', "a row is over 100,000 characters"),
    ],
    ids=lambda value: value[:16],
)
def test_a_fault_in_json_is_named(rows, monkeypatch, text, message):
    monkeypatch.setattr(json_files, "LONGEST", 100_000)
    with pytest.raises(UwagaError, match=message):
        rows(a_json=text)


def test_squad_gives_a_row_for_each_question(rows):
    asked = [{"question": "Who?", "answers": [{"text": "Ann", "answer_start": 0}, {"text": "Ann Lee"}]}]
    paragraphs = [{"context": "Ann Lee ran.", "qas": asked}, {"context": "Nobody.", "qas": asked * 2}]
    found = rows(a_json=json.dumps({"data": [{"title": "T", "paragraphs": paragraphs}], "version": "1.1"}, indent=1))
    assert [row.text("context") for row in found] == ["Ann Lee ran.", "Nobody.", "Nobody."]
    assert (found[0].text("title"), found[0].texts("answers")) == ("T", ["Ann", "Ann Lee"])


def test_conll_in_its_dialects(rows):
    text = "-DOCSTART- -X- O\n\n# id = 1\nNew NNP B-LOC\nYork NNP I-LOC\n \t\n\n#\tO\n#go\tO\n\n# O\nlost\n"
    first, second, third = rows(a_conll=text)
    assert first.fields == {"text": "New York", "tokens": ["New", "York"], "tags": ["B-LOC", "I-LOC"]}
    assert second.texts("tokens") == ["#", "#go"]
    with pytest.raises(UwagaError, match="line 12: a line needs a token and then its tag"):
        third.text("text")
    words = [("1-2", "It's", "_"), ("1", "It", "PRON"), ("2", "'s", "AUX")]
    (row,) = rows(a_conllu="# text = It's\n" + "".join(f"{n}\t{w}\t_\t{tag}" + "\t_" * 6 + "\n" for n, w, tag in words))
    assert (row.texts("tokens"), row.texts("tags")) == (["It", "'s"], ["PRON", "AUX"])


def test_a_folder_gives_its_images_in_order_with_their_classes(tmp_path):
    for name in ("dog/b.PNG", "cat/2.jpg", "cat/1.jpg", "cat/._1.jpg", "cat/Thumbs.db", ".cache/a.png", "top.webp"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "cat/up").symlink_to(tmp_path)
    found = [tuple(row.fields.values()) for row in open_table(tmp_path).rows()]
    assert found == [("top.webp",), ("cat/1.jpg", "cat"), ("cat/2.jpg", "cat"), ("dog/b.PNG", "dog")]
    (tmp_path / "none").mkdir()
    with pytest.raises(UwagaError, match="a folder with no images"):
        open_table(tmp_path / "none")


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


@pytest.mark.parametrize("ending", ["XLS", "npy", "pdf", "docx", "jsonl_gz"])
def test_other_formats_are_refused_by_name(rows, ending):
    with pytest.raises(UwagaError, match=f"{ending.lower().split('_')[-1]} files cannot be read"):
        rows(**{f"a_{ending}": "text\nHello\n"})


@pytest.mark.parametrize(("ending", "message"), [("xlsx", "not an Excel workbook"), ("parquet", "not Parquet")])
def test_a_file_that_is_not_what_its_ending_says(rows, ending, message):
    with pytest.raises(UwagaError, match=message):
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


@pytest.mark.parametrize(
    "first", ['"text":"a","items":[]', '"results":[],"text":"a"', '"data":[{"text":"x"}],"text":"a"']
)
def test_a_list_in_a_row_is_a_cell(rows, first):
    assert [row.text("text") for row in rows(a_json=f"{{{first}}}")] == ["a"]
    found = rows(a_json=f'{{{first}}}\n{{"items":[],"text":"b"}}'.replace("text", "review"))
    assert [row.text("review") for row in found] == ["a", "b"]


def test_an_object_with_a_text_and_rows_is_a_doubt(rows, tmp_path):
    with pytest.raises(UwagaError, match="could be 'source' or in the list 'data'; name it with --column"):
        rows(a_json='{"source": "web", "data": [{"text": "a"}]}')
    for name, want in (("text", "a"), ("source", "web")):
        assert [row.text(name) for row in open_table(tmp_path / "a.json", None, Layout(columns=[name])).rows()] == [
            want
        ]
