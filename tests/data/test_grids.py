"""CSV, TSV and workbooks, as people save them."""

import csv
import io
import zipfile
from datetime import date

import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from uwaga import UwagaError
from uwaga.data import Layout, delimited, open_table, sheets

TABLE = [["id", "text", "label"], ["007", 'Zażółć, "gęślą";\njaźń', "NA"], ["1.10", "Good", ""], ["3", "Bad", "neg"]]


def spelt(table=TABLE, **dialect):
    csv.writer(text := io.StringIO(), **{"lineterminator": "\n", **dialect}).writerows(table)
    return text.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(name, saved, encoding=None, **layout):
        (tmp_path / name).write_bytes(saved if isinstance(saved, bytes) else saved.encode())
        return list(open_table(tmp_path / name, encoding, Layout(**layout)).rows())

    return read


def cells(rows):
    return [list(row.fields.values()) for row in rows]


def workbook(**tables):
    with xlsxwriter.Workbook(file := io.BytesIO(), {"default_date_format": "yyyy-mm-dd"}) as book:
        for name, table in tables.items():
            sheet = book.add_worksheet(name)
            for number, row in table.items() if isinstance(table, dict) else enumerate(table):
                sheet.write_row(number, 0, row)
    return file.getvalue()


SAVED = {
    "clean": spelt(),
    "semicolons": spelt(delimiter=";"),
    "tabs": spelt(delimiter="\t"),
    "bars": spelt(delimiter="|"),
    "mark": "\ufeff" + spelt(),
    "UTF-16": spelt(delimiter="\t").encode("utf-16"),
    "CRLF": spelt().replace("\n", "\r\n"),
    "all quoted": spelt(quoting=csv.QUOTE_ALL),
    "empty rows": spelt([[], TABLE[0], [" "], *TABLE[1:3], ["", "", ""], TABLE[3], [], []]),
    "title": "Reviews, 2024\n\n" + spelt(delimiter=";"),
    "title with a usual name": spelt([["Summary", "", ""], *TABLE]),
    "details": spelt([["Exported:", "today"], ["By", "Ann", "Lee"], [], *TABLE]),
    "groups": spelt([["About", "", "Verdict"], *TABLE]),
    "other case": spelt([["ID", "Text ", "LABEL"], *TABLE[1:]]),
    "sep line": "sep=;\n" + spelt(delimiter=";"),
    "closing separators": spelt([[*row, ""] for row in TABLE]),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_csv_as_people_save_it(read, way):
    rows = read("a.csv", SAVED[way])
    assert cells(rows) == [[row.text(name) for name in TABLE[0]] for row in rows] == TABLE[1:]


def test_spaces_after_separators_are_kept_but_not_read(read):
    rows = read("a.csv", 'id, text, label\n007, "Zażółć, ""gęślą"";\njaźń", NA\n1.10,  Good, \n3, Bad, neg')
    assert [[row.text(name) for name in TABLE[0]] for row in rows] == TABLE[1:]
    assert cells(rows)[:2] == [[*TABLE[1][:2], " NA"], ["1.10", "  Good", " "]]


@pytest.mark.parametrize(
    ("text", "asked", "first", "count"),
    [
        ("url,lang,type\nhttp://a,en,article\nhttp://b,pl,blog\n", [], "url", 2),
        ("url,lang,type\n\nhttp://a,en,article\n\nhttp://b,pl,blog\n", [], "url", 2),
        (",lang,type\n0,en,article\n1,pl,blog\n", [], "column 1", 2),
        ("Nr,Kind,Message\n1,text,Lovely\n2,voice,Awful\n", ["text"], "Nr", 2),
        ("Exported by,Ann\nDate,2024-01-01\ntext,label\ngood,1\n", ["text"], "text", 1),
    ],
)
def test_an_equally_full_row_above_is_a_doubt(read, text, asked, first, count):
    with pytest.raises(UwagaError, match=r"line 1: the header could be .* --header"):
        read("a.csv", text, columns=asked)
    rows = read("a.csv", text, columns=asked, header=True)
    assert (next(iter(rows[0].fields)), len(rows)) == (first, count)


def test_usual_names_that_their_columns_repeat_are_a_doubt(read):
    with pytest.raises(UwagaError, match="--header or --no-header"):
        read("a.csv", "Good news.,en,article\nBad news.,en,article\n")


@pytest.mark.parametrize(("top", "last"), [("Fine.,1,\n" * 205, "Bad.,0,note"), (",text\n" + ",ok\n" * 205, "x,bad")])
def test_a_column_may_be_empty_until_the_last_row(read, top, last):
    rows = read("a.csv", top + last)
    assert (cells(rows)[-1], rows[-1].fault) == (last.split(","), None)


def test_prose_with_commas_is_a_doubt(read):
    text = "The film was good, and I liked it.\nIt was long, but never dull.\n"
    with pytest.raises(UwagaError, match=r"--format txt .* --column"):
        read("a.csv", text)
    assert [row.text("text") for row in read("a.csv", text, format="txt")] == text.splitlines()
    assert read("a.csv", text, columns=["2"])[0].text("2") == "and I liked it."


def test_a_code_page_needs_its_name(read):
    with pytest.raises(UwagaError, match=r"line 2: not UTF-8.*--encoding cp1250"):
        read("a.csv", spelt().encode("cp1250"))
    assert cells(read("a.csv", spelt().encode("cp1250"), "cp1250")) == TABLE[1:]


@given(
    st.lists(st.lists(st.text('aż ,;\t|"\n1', max_size=6), min_size=2, max_size=2), max_size=5), st.sampled_from(",;\t")
)
def test_what_the_csv_module_writes_is_read_back(tmp_path_factory, rows, separator):
    rows = [[str(at), *row] for at, row in enumerate(rows)]
    (path := tmp_path_factory.getbasetemp() / "drawn.csv").write_bytes(
        spelt([TABLE[0], *rows], delimiter=separator).encode()
    )
    assert cells(open_table(path).rows()) == rows


@pytest.mark.parametrize(
    ("name", "text", "columns", "count"),
    [
        ("a.csv", "A man sings.,A man is singing.,5.0\nA cat,A dog,0.5\n", "1 2 3", 2),
        ("a.csv", "Kot je;Pies je;4,5\nKot śpi;Pies, ten, śpi;0,5\n", "1 2 3", 2),
        ("a.csv", "nice,pos\nawful,neg\nfine,pos\n", "source target", 3),
        ("a.csv", "opinia,ocena\ndobry,5\nzły,1\n", "opinia ocena", 2),
        ("a.csv", "opinia,wynik\n" + "Dobry film.,tak\nZły film.,nie\n" * 5, "opinia wynik", 10),
        ("a.csv", "Raport\n\nopinia,ocena\ndobry,5\nzły,1\n", "opinia ocena", 2),
        ("a.csv", "text\nWell, yes\nNo, thanks\n", "text", 2),
        ("a.csv", "id,text,2024\n1,Hello,1\n", "id text 2024", 1),
        ("a.csv", ",text,text\n0,a,b\n", "column_1 text text_(3)", 1),
        ("a.tsv", "sentence;label\nfine .;1\n", "sentence label", 1),
        ("a.tsv", "sentence\tlabel\nfine .\t1\n", "sentence label", 1),
        ("a.tsv", "Source\tTarget\ntext\ttekst\n", "Source Target", 1),
        ("a.tsv", "Go.\tIdź.\ntext\ttekst\n", "source target", 2),
    ],
)
def test_a_header_is_found_where_there_is_no_doubt(read, name, text, columns, count):
    rows = read(name, text)
    assert ([each.replace(" ", "_") for each in rows[0].fields], len(rows)) == (columns.split(), count)
    assert not any(row.fault for row in rows)


def test_a_header_in_doubt_is_asked_for(read):
    text = "kot\tcat\npies\tdog\n"
    with pytest.raises(UwagaError, match=r"line 1: 'kot', 'cat' could be .* --header or --no-header"):
        read("a.tsv", text)
    assert [row.text("2") for row in read("a.tsv", text, header=False)] == ["cat", "dog"]
    assert [row.text("kot") for row in read("a.tsv", text, header=True)] == ["pies"]
    assert [row.text("kot") for row in read("a.tsv", text, columns=["KOT"])] == ["pies"]
    with pytest.raises(UwagaError, match="--header or --no-header"):
        read("a.csv", "Who is it,question\nGo,order\nWhy,question\n")
    with pytest.raises(UwagaError, match="--header is for csv"):
        read("a.txt", text, header=True)


@pytest.mark.parametrize(
    "lines",
    [
        ['"Tea?" "Yes."\t"Herbaty?" "Tak."', "Go.\tIdź."],
        ['"Go.\tIdź.', "Now.\tTeraz."],
        ['"Go."\t"Idź."', "Now.\tTeraz."],
        ['"Well, go."\tIdź.', 'Say "no".\tNie.'],
    ],
)
def test_quotation_marks_that_no_spreadsheet_wrote_are_text(read, lines):
    assert cells(read("a.tsv", "\n".join(lines))) == [line.split("\t") for line in lines]


def test_a_tsv_from_a_spreadsheet_is_unwrapped(read):
    assert cells(read("a.tsv", spelt(delimiter="\t"))) == TABLE[1:]
    assert cells(read("a.tsv", '"text"\t"n"\n"Go"\t1\n')) == [["Go", "1"]]


@pytest.mark.parametrize("text", ['"Well, go."\tIdź.\nNow.\tTeraz.\n', '"Well, go.\tIdź.\nNow."\tTeraz.\n'])
def test_quotation_marks_in_doubt_are_asked_about(read, text):
    with pytest.raises(UwagaError, match=r"line 1: .* --quoted .* --no-quoted"):
        read("a.tsv", text)
    assert cells(read("a.tsv", text, quoted=False))[0][0].startswith('"Well')
    assert cells(read("a.tsv", text, quoted=True))[0][0].startswith("Well")


def test_a_broken_row_costs_only_itself(read):
    rows = read("a.csv", 'id,text\n1,Well, no\n2,"Open\n3,fine\n4,"a,\nb"\n5\n6,last')
    assert cells(rows) == [["1", "Well, no"], ["2", '"Open'], ["3", "fine"], ["4", "a,\nb"], ["5"], ["6", "last"]]
    for at, message in (
        (0, "line 2: 3 cells for 2 columns"),
        (1, "line 3: a quotation mark"),
        (4, "line 7: no column"),
    ):
        with pytest.raises(UwagaError, match=message):
            rows[at].text("text")


def test_a_quotation_mark_that_never_closes_is_refused(read, monkeypatch):
    monkeypatch.setattr(delimited, "STRAY", 5)
    with pytest.raises(UwagaError, match="line 2: a quotation mark opens a cell"):
        read("a.csv", 'id,text\n1,"Open\n' + "2,fine\n" * 9)


def test_a_workbook_with_a_title_a_margin_and_notes(read):
    table = [[], ["", "Reviews"], [], ["", "ID", "Text", "n", "day"], ["", "007", "Żółw", 7, date(2024, 1, 2)]]
    saved = workbook(Notes=[["Made by Ann"]], Data=[*table, [], ["", "NA", 1.5]], Empty=[])
    rows = read("a.xlsx", saved)
    assert cells(rows) == [["007", "Żółw", 7, date(2024, 1, 2)], ["NA", 1.5, "", ""]]
    assert (rows[1].text("text"), rows[1].where.partition("a.xlsx")[2]) == ("1.5", ", sheet 'Data', row 7")


def test_a_formula_gives_the_value_that_was_saved_with_it(read):
    with xlsxwriter.Workbook(file := io.BytesIO()) as book:
        (sheet := book.add_worksheet()).write(0, 0, "text")
        sheet.write_formula(1, 0, "=1+1", None, 2), sheet.write_formula(2, 0, "=NA()", None, "#N/A")
    assert cells(read("a.xlsx", file.getvalue())) == [[2], ["#N/A"]]


def test_sheets_in_doubt_are_asked_about(read):
    saved = workbook(May=[["text"], ["a"]], June=[["text"], ["b"]])
    with pytest.raises(UwagaError, match="'May', 'June'; choose one with --sheet"):
        read("a.xlsx", saved)
    assert cells(read("a.xlsx", saved, sheet="june")) == [["b"]]


def test_a_workbook_that_swells_is_refused(read, monkeypatch):
    far = workbook(Data={0: ["text"], 1_000_000: [*[None] * 16_000, "x"]})
    with pytest.raises(UwagaError, match="within its limits"):
        read("a.xlsx", far)
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", " " * 2_000_000)
    with pytest.raises(UwagaError, match="not an Excel workbook"):
        read("a.xlsx", file.getvalue())
    monkeypatch.setattr(sheets, "UNPACKED", 1_000_000)
    with pytest.raises(UwagaError, match="unpacks to 2,000,000 bytes"):
        read("a.xlsx", file.getvalue())
