"""translate, summarize and eval on t5-small, which does both tasks."""

import json
import os
import select
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest
import sacrebleu
from rouge_score.rouge_scorer import RougeScorer

import uwaga
from tests.test_cli import run
from uwaga.cli import rewrite

T5 = "google-t5/t5-small"
GERMAN = ("translate", "--target", "de")
LINES = ["Good morning.", "", "The house is small. It is red.", "  ", "Thank you."]
ARTICLE = "The town opened a library on Monday.\n\nIt has ten thousand books, and a café. Entry is free for all."


@pytest.fixture(scope="module")
def t5():
    return uwaga.load(T5)


@pytest.fixture(scope="module")
def german(t5):
    return t5.translate(LINES, source="en", target="de")


@pytest.fixture(autouse=True)
def loads(t5, monkeypatch, tmp_path):
    """The names that were asked for. Each gives the one model, which saves loading it again."""
    names = []
    monkeypatch.setattr(rewrite, "load_model", lambda name, loading: names.append(name) or t5)
    monkeypatch.chdir(tmp_path)
    return names


def save(name, lines, encoding="utf-8", end="\n"):
    with open(name, "w", encoding=encoding, newline=end) as file:
        file.writelines(f"{line if isinstance(line, str) else json.dumps(line)}\n" for line in lines)
    return name


def saved(name):
    with open(name, encoding="utf-8", newline="") as file:
        return file.read()


def objects(text):
    return [json.loads(line) for line in text.split("\n")[:-1]]


@contextmanager
def started(*arguments):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-m", "uwaga", *arguments], bufsize=0, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def test_argument_pipe_and_file_equal_the_library(german):
    want = (0, "\n".join(german) + "\n", "")
    assert german[0] == "Guten Morgen."
    assert run(*GERMAN, "\n".join(LINES)) == want
    assert run(*GERMAN, stdin="\n".join(LINES).encode()) == want
    with open(save("a.en", LINES, "utf-16", "\r\n")) as redirected:
        assert run(*GERMAN, stdin=redirected) == want
    assert run(*GERMAN, "--input", "a.en", "--output", "a.de") == (0, "", "")
    assert saved("a.de") == want[1]


def test_options_reach_the_model(t5, german):
    want = t5.translate(LINES[2], source="en", target="fr", beams=2, max_tokens=2)
    out = run("translate", LINES[2], "--target", "FR", "--beams", 2, "--max-tokens", 2, "--json")[1]
    assert objects(out) == [{"text": LINES[2], "translation": want}]


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        (["translate", "--target", "ro"], T5),
        (["translate", "--target", "pl"], "Helsinki-NLP/opus-mt-en-pl"),
        (["translate", "--source", "pl", "--target", "de"], "Helsinki-NLP/opus-mt-pl-de"),
        (["summarize"], "facebook/bart-large-cnn"),
    ],
)
def test_default_models(loads, arguments, name):
    run(*arguments, "")
    assert loads == [name]


def test_a_default_model_that_does_not_exist_points_to_the_option(monkeypatch):
    def missing(name, loading):
        raise uwaga.UwagaError(f"the Hub did not give {name}")

    monkeypatch.setattr(rewrite, "load_model", missing)
    assert "default from en to xx; --model" in run("translate", "Hi", "--target", "xx")[2]
    assert "default" not in run("translate", "Hi", "--target", "xx", "--model", "mine")[2]


def test_json_rows_gain_a_column_under_one_name(german):
    rows = [{"id": 1, "Text": LINES[0]}, {"id": 2, "TEXT": None}, {"text": LINES[4], "Translation": "Danke"}]
    want = [{**row, "predicted_translation": german[at]} for row, at in zip(rows, (0, 1, 4), strict=True)]
    status, out, err = run(*GERMAN, "--input", save("a.jsonl", rows))
    assert (status, objects(out)) == (0, want)
    assert "column 'Text'" in err
    piped = run(*GERMAN, "--column", "text", stdin=saved("a.jsonl").encode())[1]
    assert objects(piped)[2] == want[2]


def test_the_ending_of_the_output_gives_its_format(german):
    save("a.jsonl", [{"text": f"{LINES[0]}\n{LINES[4]}"}])
    save("a.tsv", [f"{LINES[0]}\tDzień dobry."])
    for source, output, want in (
        ("a.jsonl", "b.txt", f"{german[0]} {german[4]}"),
        ("a.jsonl", "b.csv", f'text,translation\n"{LINES[0]}\n{LINES[4]}","{german[0]}\n{german[4]}"'),
        ("a.tsv", "b.tsv", f"{LINES[0]}\tDzień dobry.\t{german[0]}"),
        ("a.tsv", "b.jsonl", f'{{"source": "{LINES[0]}", "target": "Dzień dobry.", "translation": "{german[0]}"}}'),
    ):
        assert run(*GERMAN, "-i", source, "-o", output)[0] == 0
        assert saved(output) == want + "\n"
    assert "has no rows" in run(*GERMAN, "-i", save("empty.txt", []), "-o", "b.txt")[2]
    assert saved("b.txt") == ""


def test_a_text_file_is_one_article(t5):
    flags, want = ("summarize", "--max-tokens", 12), t5.summarize(ARTICLE, max_tokens=12)
    assert run(*flags, "-i", save("a.txt", [ARTICLE], "cp1250", "\r\n"), "--encoding", "cp1250")[1] == want + "\n"
    assert run(*flags, stdin=ARTICLE.encode())[1] == want + "\n"
    row = {"article": ARTICLE, "summary": "A library."}
    assert objects(run(*flags, "-i", save("a.jsonl", [row]))[1]) == [{**row, "predicted_summary": want}]


@pytest.mark.parametrize(
    ("arguments", "message", "loaded"),
    [
        ("translate -i a.txt", "--target de", False),
        ("translate -i a.txt --target ../x", "two or three letters", False),
        ("translate -i a.txt --target en", "both en", False),
        ("translate Hi -i a.txt --target de", "not both", False),
        ("translate -i none.txt --target de", "there is no file 'none.txt'", False),
        ("translate -i late.txt --target de", "late.txt, line 40,001: not UTF-8", False),
        ("translate -i late.jsonl --target de", "late.jsonl, line 2: say with --column", False),
        ("translate -i a.txt --column body --target de", "no column 'body'", False),
        ("summarize -i a.txt -o b.pdf", ".pdf files cannot be written", False),
        ("summarize -i a.txt -o b.tsv --json", "--json does not fit", False),
        ("summarize -i a.txt -o none/b.txt", "no folder none", False),
        ("summarize -i a.txt -o .", "is a folder", False),
        ("translate -i a.txt --target pl", "fr", True),
        ("summarize -i a.txt --beams 0", "beams must be", True),
        ("translate --target de", "standard input, line 1: zero bytes", True),
    ],
)
def test_a_mistake_is_found_early_and_leaves_the_old_output(loads, arguments, message, loaded):
    save("a.txt", LINES), save("old.txt", ["old"])
    (
        save("late.txt", ["Hi"] * 40_000 + ["żaba"], "cp1250"),
        save("late.jsonl", [{"day": "a"}, {"day": "a", "body": "b"}]),
    )
    command, *flags = arguments.split()
    status, out, err = run(command, "-o", "old.txt", *flags, stdin=b"\0\0\0")
    assert (status, out, err.count("\n"), saved("old.txt"), bool(loads)) == (2, "", 1, "old\n", loaded)
    assert message in err


def test_a_fault_in_a_pipe_comes_after_the_answers_before_it(german):
    status, out, err = run(*GERMAN, stdin=f"{LINES[0]}\nżaba\n".encode("cp1250"))
    assert (status, out) == (2, german[0] + "\n")
    assert "line 2: not UTF-8" in err


def test_the_input_is_never_written_to():
    before = saved(save("a.txt", LINES))
    os.symlink("a.txt", "soft.txt"), os.link("a.txt", "hard.txt")
    for output in ("a.txt", os.path.abspath("a.txt"), "soft.txt", "hard.txt"):
        assert "is the input file" in run(*GERMAN, "-i", "a.txt", "-o", output)[2]
    with open("a.txt") as redirected:
        assert "is the input file" in run(*GERMAN, "-o", "a.txt", stdin=redirected)[2]
    with open("a.txt", "a") as appended:
        command = [sys.executable, "-m", "uwaga", "summarize", "-m", "none", "-i", "a.txt"]
        assert b"is the input file" in subprocess.run(command, stdout=appended, stderr=subprocess.PIPE).stderr
    assert saved("a.txt") == before


def test_a_slow_pipe_is_answered_as_it_goes_and_a_closed_one_ends_quietly(german):
    with started(*GERMAN) as process:
        for at in (0, 4):
            process.stdin.write(f"{LINES[at]}\n".encode())
            assert select.select([process.stdout], [], [], 120)[0]
            assert process.stdout.readline().decode() == german[at] + "\n"
        process.stdout.close()
        process.stdin.write(b"Hello.\n")
        assert (process.wait(60), process.stderr.read()) == (1, b"")


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)])
def test_an_interrupted_run_leaves_whole_lines(german, sent, status):
    save("a.txt", [LINES[0]] * 100_000)
    with started(*GERMAN, "-i", "a.txt", "-o", "b.txt") as process:
        while process.poll() is None and not (os.path.exists("b.txt") and os.path.getsize("b.txt")):
            time.sleep(0.01)
        process.send_signal(sent)
        assert (process.wait(60), process.stderr.read()) == (status, b"")
    count = saved("b.txt").count("\n")
    assert 0 < count < 100_000
    assert saved("b.txt") == f"{german[0]}\n" * count


def test_eval_takes_two_files_either_way_and_their_endings_as_languages(t5, german):
    references = ["Guten Morgen!", "Das Haus ist klein. Es ist blau.", "Danke."]
    save("news.en", LINES[::2]), save("news.de", references)
    status, out, err = run("eval", "--data", "news.en", "news.de", "--model", T5, "--json")
    scores = json.loads(out)
    assert (status, scores.pop("model"), scores["task"], scores["examples"]) == (0, T5, "translate", 3)
    assert scores["bleu"] == sacrebleu.corpus_bleu(german[::2], [references]).score > 0
    assert scores["chrf"] == sacrebleu.corpus_chrf(german[::2], [references]).score
    assert "source=source, target=target" in err
    assert f"{scores['bleu']:.3f}".rstrip("0") in run("eval", "-m", T5, "--data=news.en", "--data", "news.de")[1]
    rows = [{"translation": {"de": de, "en": en}} for en, de in zip(LINES[::2], references, strict=True)]
    assert uwaga.evaluate(t5, rows, source="en", target="de") == scores


def test_eval_of_summaries_takes_the_best_of_several_references(t5):
    summary, others = t5.summarize(ARTICLE, max_tokens=12), ["Nothing.", "A town has opened its library."]
    want = RougeScorer(["rouge2"], use_stemmer=True).score_multi(others, summary)["rouge2"].fmeasure
    rows = [{"article": ARTICLE, "summary": summary, "others": others}] * 2
    assert uwaga.evaluate(t5, rows, max_tokens=12, limit=1)["rouge2"] == 100
    assert uwaga.evaluate(t5, rows, max_tokens=12, column={"summary": "others"})["rouge2"] == 100 * want < 100


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([("Hi", "Hallo")], {}, "would suit translate or summarize"),
        ([("Hi", "你好")], {"target": "de"}, "give --target zh or ja"),
        (["a.en", "a.pl"], {}, "fr"),
        ("a.en", {"target": "de"}, "is plain text, but translate needs two files"),
        ("a.en", {"task": "perplexity"}, "is scored by translate or summarize"),
        (os.devnull, {}, "cannot be a pipe"),
    ],
)
def test_eval_refuses_what_is_in_doubt(t5, data, options, message):
    save("a.en", ["Hi"]), save("a.pl", ["Cześć"])
    with pytest.raises(uwaga.UwagaError, match=message):
        uwaga.evaluate(t5, data, **options)
