"""embed, classify, fill, tag, answer and rerank, on tiny encoders."""

import csv
import io
import os
import signal
import warnings
from dataclasses import asdict
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image, ImageSequence

import uwaga
from tests.tasks.encoders import SENTENCES, encoder, picture, vit
from tests.test_cli import run
from tests.test_cli_rewriting import objects, save, saved
from uwaga.cli import common, rank, understand
from uwaga.data import open_table
from uwaga.data.writing import Output
from uwaga.tasks import passages

CLASSIFIER = "ForSequenceClassification"
BUILDERS = {
    understand.EMBEDDER: encoder,
    understand.CLASSIFIER: lambda folder: encoder(folder, CLASSIFIER, labels=["bad", "fair", "good"]),
    understand.ZERO_SHOT: lambda folder: encoder(folder, CLASSIFIER, labels=["contradiction", "neutral", "entailment"]),
    understand.VISION: lambda folder: vit(folder, "ForImageClassification", labels=list("abcdefg")),
    understand.FILLER: lambda folder: encoder(folder, "ForMaskedLM"),
    understand.TAGGER: lambda folder: encoder(folder, "ForTokenClassification", labels=["O", "B-PER", "I-PER"]),
    understand.ANSWERER: lambda folder: encoder(folder, "ForQuestionAnswering"),
    rank.RERANKER: lambda folder: encoder(folder, CLASSIFIER, labels=["score"]),
}
ONE, TWO, THREE = SENTENCES[:3]


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    """A tiny model for each default's name."""

    @cache
    def stand_in(name):
        BUILDERS[name](folder := tmp_path_factory.mktemp("encoder"))
        return uwaga.load(folder)

    for name in BUILDERS:  # now, since saving prints to standard error
        stand_in(name)
    return stand_in


@pytest.fixture(autouse=True)
def loads(stand_in, monkeypatch, tmp_path):
    names = []
    for module in (common, rank, understand):
        monkeypatch.setattr(module, "load_model", lambda name, loading: names.append(name) or stand_in(name))
    monkeypatch.chdir(tmp_path)
    return names


def as_dicts(results):
    return list(map(asdict, results))


def table(text):
    return list(csv.reader(io.StringIO(text)))


def photographs(*names):
    for seed, name in enumerate(names):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        picture(seed=seed).save(name)
    return list(map(Path, names))


def test_embed_gives_one_array_or_a_column(stand_in):
    model = stand_in(understand.EMBEDDER)
    want = model.embed([ONE, "", TWO], prompt="The ", normalize=True)
    assert run("embed", "-i", save("a.txt", [ONE, "", TWO]), "-o", "a.npy", "--prompt", "The ", "--normalize")[0] == 0
    np.testing.assert_array_equal(np.load("a.npy"), want)
    np.testing.assert_array_equal(np.array(run("embed", ONE)[1].split(), np.float32), model.embed(ONE))
    rows = objects(run("embed", long := ONE * 20, TWO, "--json", "--truncate")[1])
    assert [row["text"] for row in rows] == [long, TWO]
    np.testing.assert_array_equal(np.float32(rows[0]["embedding"]), model.embed(long, truncate=True))


def test_classify_a_text_a_pair_and_by_labels_of_ones_own(stand_in):
    model, entailing = stand_in(understand.CLASSIFIER), stand_in(understand.ZERO_SHOT)
    lines = "".join(f"{each.label}\t{each.score:.4f}\n" for each in model.classify(ONE))
    assert run("classify", ONE) == (0, lines, "")
    assert objects(run("classify", ONE, TWO, "--json", "--top", 2)[1])[0]["labels"] == as_dicts(
        model.classify((ONE, TWO), top=2)
    )
    want = entailing.classify(ONE, labels=["ferry", "lorry"], template="On {}.", multi_label=True)
    flags = ["classify", ONE, "--template", "On {}.", "--multi-label", "--json"]
    for labels in (["--labels", "ferry, lorry"], ["--labels", "ferry", "--labels", "lorry"]):
        assert objects(run(*flags, *labels)[1]) == [{"text": ONE, **asdict(want[0]), "labels": as_dicts(want)}]


def test_a_table_keeps_its_rows_and_a_broken_one_is_named(stand_in):
    first, last = (labels[0] for labels in stand_in(understand.CLASSIFIER).classify([ONE, THREE]))
    save("a.csv", ["Reviews", "", "ID;Text;Label", f"007;{ONE};NA", "2;;x", "3;a;b;c", f"4;{THREE};"], "utf-16", "\r\n")
    status, out, err = run("classify", "-i", "a.csv", "--column", "text", "-o", "b.csv")
    assert (status, out) == (1, "")
    assert table(saved("b.csv")) == [
        ["ID", "Text", "Label", "predicted_label", "score"],
        ["007", ONE, "NA", first.label, str(first.score)],
        ["2", "", "x", "", ""],
        ["3", "a", "b;c", "", ""],
        ["4", THREE, "", last.label, str(last.score)],
    ]
    assert "a.csv, line 6: 4 cells for 3 columns" in err
    assert "1 of 4 rows" in err


def test_pairs_are_found_by_their_names_or_chosen(stand_in):
    model = stand_in(understand.CLASSIFIER)
    save("a.jsonl", [{"Premise": ONE, "hypothesis": TWO}])
    for flags, given in (
        ([], (ONE, TWO)),
        (["--column", "hypothesis", "--column", "1"], (TWO, ONE)),
        (["--column", "pair=premise", "--column", "hypothesis"], (TWO, ONE)),
        (["--column", "premise"], ONE),
    ):
        assert objects(run("classify", "-i", "a.jsonl", *flags)[1])[0]["score"] == model.classify(given)[0].score


def test_images_come_as_arguments_folders_columns_and_pipes(stand_in):
    model = stand_in(understand.VISION)
    paths = photographs("set/cat/1.png", "set/dog/my dog.jpg")
    want = [labels[0].score for labels in model.classify(paths)]
    save("set/list.csv", ["n,photo", "1,cat\\1.png", "2,dog/my dog.jpg"])
    for arguments in (paths, ["-i", "set"], ["-i", "set/list.csv"], ["-i", save("list.txt", map(str, paths))]):
        assert [row["score"] for row in objects(run("classify", *arguments, "--json")[1])] == want
    held = [{"photo": {"bytes": path.read_bytes(), "path": "gone.png"}} for path in paths]
    pq.write_table(pa.Table.from_pylist(held), "a.parquet")
    assert [row["score"] for row in objects(run("classify", "-i", "a.parquet")[1])] == want
    piped = run("classify", "-m", understand.VISION, "--json", stdin=saved("list.txt").encode())
    assert [row["score"] for row in objects(piped[1])] == want
    assert objects(run("classify", "-i", paths[0], "--json")[1])[0]["labels"] == as_dicts(model.classify(paths[0])[:5])
    Path("set/cat/0.jpg").write_bytes(paths[1].read_bytes()[:300])
    status, out, err = run("classify", "-i", "set")
    assert (status, table(out)[1], table(out)[3][3]) == (1, ["cat/0.jpg", "cat", "", ""], str(want[1]))
    assert "0.jpg" in err
    assert run("embed", "-i", "set", "-o", "a.npy")[0] == 1
    np.testing.assert_array_equal(np.load("a.npy")[1:], model.embed(paths))


def test_each_image_is_read_before_the_next_is_pulled(stand_in):
    class Pages:
        def __iter__(self):
            with Image.open("two.tif") as image:
                yield from ImageSequence.Iterator(image)

    model, pages = stand_in(understand.VISION), [picture(seed=1), picture(seed=2)]
    pages[0].save("two.tif", save_all=True, append_images=pages[1:])
    assert list(model.classify(iter(Pages()))) == model.classify(Pages()) == model.classify(pages)


def test_a_text_may_look_like_an_image(loads):
    (
        photographs("a.png"),
        save("a.csv", ["id,text", "1,https://t.co/cat.jpg", f"2,{ONE}"]),
        save("a.txt", ["a.png", ONE]),
    )
    for flags in ("a.csv --column text", "a.csv", "a.txt --column text=text", f"a.txt -m {understand.CLASSIFIER}"):
        assert (run("classify", "-i", *flags.split())[0], loads.pop()) == (0, understand.CLASSIFIER)
    status, _, err = run("classify", "-i", save("b.txt", ["gone.png", "a.png"]), "-m", understand.VISION)
    assert (status, "1 of 2 rows" in err) == (1, True)


def test_pillows_warnings_are_not_shown(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", picture().width * picture().height - 1)
    with warnings.catch_warnings(record=True, action="always") as shown:
        assert run("classify", *photographs("a.png"))[0] == 0
    assert not shown


def test_spaces_after_commas_are_written_back():
    out = run("classify", "-i", save("a.csv", lines := ["id, text", "1, good", "2,  bad"]))[1]
    assert [line.rsplit(",", 2)[0] for line in out.splitlines()] == lines


def test_rerank_names_a_row_that_the_model_refuses(monkeypatch):
    monkeypatch.setattr(passages, "MAX_TEXT", 9)
    status, out, err = run("rerank", "ferry", "--top", 1, "-i", save("a.txt", ["a", "", "b", "far too long", "c"]))
    assert (status, out.count("\n"), "a.txt, line 4: the text has 12" in err) == (1, 1, True)


def test_fill_and_tag(stand_in):
    texts = ["The [MASK] left.", "No mask.", "[MASK] could [MASK] the driver."]
    one, several = stand_in(understand.FILLER).fill(texts[::2], top=2)
    status, out, err = run("fill", "--top", 2, "--json", stdin="\n".join(texts).encode())
    assert [row["masks"] for row in objects(out)] == [[as_dicts(one)], None, list(map(as_dicts, several))]
    assert (status, "line 2: the text has no [MASK]" in err) == (1, True)
    assert run("fill", texts[0], "--top", 2)[1].split()[::2] == [each.label for each in one]
    spans = stand_in(understand.TAGGER).tag(ONE)
    assert run("tag", ONE)[1].startswith(f"{spans[0].text}\tPER\t{spans[0].start}\t{spans[0].end}\t")
    assert run("tag", "-i", save("a.txt", [ONE]), "-o", "a.parquet")[0] == 0
    assert [row.fields["entities"] for row in open_table("a.parquet").rows()] == [as_dicts(spans)]


def test_answer_takes_from_the_input_what_it_is_not_given(stand_in):
    context, question = f"{ONE}\n{TWO}", "Who left?"
    span = stand_in(understand.ANSWERER).answer(question, context)
    assert run("answer", question, "--context", context) == (0, span.text + "\n", "")
    save("a.jsonl", [{"Question": question, "context": context}]), save("b.jsonl", [{"c": context, "q": question}])
    for arguments in (
        [question, "-i", save("context.txt", [context])],
        [question, "-i", "a.jsonl"],
        ["--context", context, "-i", save("questions.txt", [question])],
        ["-i", "a.jsonl"],
        ["-i", "b.jsonl", "--column", "context=c", "--column", "question=q"],
    ):
        (row,) = objects(run("answer", *arguments, "--json")[1])
        assert (row["answer"], row["start"], row["end"], row["score"]) == (span.text, span.start, span.end, span.score)


@pytest.mark.parametrize("name", [rank.RERANKER, understand.EMBEDDER])
def test_rerank_gives_the_best_rows_with_their_places(stand_in, name):
    hits = stand_in(name).rerank("ferry", SENTENCES, top=3)
    lines = "".join(f"{score:.4f}\t{SENTENCES[at]}\n" for at, score in hits)
    flags = ["rerank", "-m", name, "--top", 3]
    assert run(*flags, "ferry", *SENTENCES) == (0, lines, "")
    assert run(*flags, "--query", "ferry", stdin="\n\n".join(SENTENCES).encode()) == (0, lines, "")
    save("a.jsonl", ["{", {"text": ""}, *({"text": each} for each in SENTENCES)])
    status, out, err = run(*flags, "ferry", "-i", "a.jsonl")
    assert objects(out) == [{"text": SENTENCES[at], "index": at + 2, "score": score} for at, score in hits]
    assert (status, err.count("line 1: not JSON")) == (1, 1)


def test_sigterm_leaves_a_workbook_of_what_was_finished(monkeypatch):
    write = Output.write

    def write_until_the_third(self, row, result):
        if row.where.endswith("line 3"):
            os.kill(os.getpid(), signal.SIGTERM)
        write(self, row, result)

    monkeypatch.setattr(Output, "write", write_until_the_third)
    assert run("classify", "-i", save("a.txt", SENTENCES), "-o", "a.xlsx")[0] == 143
    assert [row.text("text") for row in open_table("a.xlsx").rows()] == [ONE, TWO]
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


@pytest.mark.parametrize(
    ("arguments", "message", "loaded"),
    [
        ("classify a b c", "put a text in quotation marks", False),
        ("classify a.png --labels x,y", "--labels is for single texts", False),
        ("classify -i a.csv", "say with --column which column holds the text; it has 'id', 'title'", False),
        ("classify -i a.csv --column body", "no column 'body'", False),
        ("classify -i a.csv --column review -o a.csv", "is the input file", False),
        ("classify -i a.csv --column review -o a.npy", "only the vectors of embed", False),
        ("classify -i a.csv --format xls", "choose one of txt", False),
        ("classify --format csv", "is a pipe, but CSV", False),
        ("embed -i a.csv --column title --column review", "give it once", False),
        ("tag -i a.csv --column title --column review", "drop one", False),
        ("tag -i a.png", ".png files cannot be read here", False),
        ("tag -i .", "is a folder", False),
        ("answer -i a.csv --column review", "--column context=NAME", False),
        ("classify a.csv", "read it with --input", False),
        ("embed set", "read it with --input", False),
        ("summarize ./", "read it with --input", False),
        ("answer --context a.csv", "read it with --input", False),
        ("classify -i bare.csv --column nope", "no column 'nope'", False),
        ("rerank -i a.csv", "--query", False),
        ("classify none.png", "none.png", True),
        ("classify Hi --top 0", "top must be", True),
        ("classify --column text", "standard input, line 1: not JSON", True),
        ("fill Hi", "has no [MASK]", True),
        (f"classify Hi -m {understand.VISION}", "reads images, but the input is text", True),
        (f"classify a.png -m {understand.CLASSIFIER}", "reads text, but the input is images", True),
        (f"tag Hi -m {understand.FILLER}", "fill", True),
        (f"chat Hi -m {understand.TAGGER}", "is an encoder; its commands are embed, tag", True),
        (f"bench -m {understand.TAGGER}", "bench needs a model that writes text", True),
    ],
)
def test_a_mistake_is_one_line_and_found_early(loads, arguments, message, loaded):
    photographs("set/b.png"), save("bare.csv", ["id,text"])
    photographs("a.png"), save("a.csv", ["id,title,review", "1,Good,A good film."])
    status, out, err = run(*arguments.split(), stdin=b"text\nHi\n")
    assert (status, out, err.count("\n"), bool(loads)) == (2, "", 1, loaded)
    assert message in err
