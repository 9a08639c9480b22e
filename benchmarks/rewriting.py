"""Times uwaga and its peers in turn at translating and summarising, and prints speed, ratio, quality and memory."""

import json
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import mean, median

from rouge_score.rouge_scorer import RougeScorer
from sacrebleu import corpus_bleu
from tokenizers import Tokenizer

from benchmarks import peers
from benchmarks.processes import peak_of
from benchmarks.report import table
from benchmarks.worker import Rewriter

LINES, SINGLE_LINES, ARTICLES = 1000, 50, 20
FAR_BEHIND = 1.25  # a peer that takes this many times as long as another is not run again

WIDE = {"CT2_FORCE_CPU_ISA": "AVX512"} if "avx512bw" in Path("/proc/cpuinfo").read_text() else {}
FLOAT = {"INFERENCE_PRECISION_HINT": "f32", "KV_CACHE_PRECISION": "f32"}
GROUPS = {**FLOAT, "DYNAMIC_QUANTIZATION_GROUP_SIZE": 128}

# What was fastest for CTranslate2, whose batches count tokens, and for OpenVINO, whose batches count texts.
# Of two batches that tied, this is the smaller, since it takes less memory.
BEST = {
    ("int8", "greedy"): ({"batch": 2048, "parallel": True}, {"batch": 32, "parallel": True, **GROUPS}),
    ("int8", "4 beams"): ({"batch": 1024, "parallel": True}, {"batch": 8, "parallel": True, **GROUPS}),
    ("int8", "greedy, one sentence"): ({"parallel": True}, FLOAT),
    ("int8", "4 beams, one sentence"): ({"parallel": True}, FLOAT),
    ("int8", "summaries"): ({"batch": 2048, "parallel": True}, {"batch": 1, "parallel": True}),
    ("float32", "greedy"): ({"batch": 4096, "parallel": True}, {"batch": 32, "parallel": True, **FLOAT}),
    ("float32", "4 beams"): ({"batch": 2048, "parallel": True}, {"batch": 8, "parallel": True, **FLOAT}),
    ("float32", "greedy, one sentence"): ({}, FLOAT),
    ("float32", "4 beams, one sentence"): ({}, FLOAT),
}


def contenders(model, precision, work, search=False):
    """uwaga, and each peer at like precision. A search adds each peer at half and twice its batch."""
    source, (ctranslate2, openvino) = peers.folder(model), BEST[precision, work]
    ir = peers.openvino(source, precision.replace("float", "fp"), "text2text-generation")
    entries = {"uwaga": {"python": sys.executable, "engine": "Uwaga", "path": model, "precision": precision}}
    for name, engine, path, settings in (
        (
            "CTranslate2",
            "CTranslate2",
            peers.ctranslate2(source, precision),
            {"precision": precision, **WIDE, **ctranslate2},
        ),
        ("OpenVINO", "OpenVino", ir, openvino),
    ):
        entry = {"python": peers.PYTHON, "engine": engine, "path": str(path), **settings}
        entries[name] = entry | {"tokenizer": str(source / "tokenizer.json")}
        if search and (batch := settings.get("batch")):
            for other in sorted({batch // 2, batch * 2} - {0}):
                entries[f"{name}, batch {other}"] = entries[name] | {"batch": other}
    return entries


def _settings(model, file):
    return json.loads((peers.folder(model) / file).read_text())


def _to_german(beams):
    task = _settings(peers.TRANSLATOR, "config.json")["task_specific_params"]["translation_en_to_de"]
    return _settings(peers.TRANSLATOR, "generation_config.json") | task | {"num_beams": beams, "target": "de"}


def _race(entries, calls, rounds, **shared):
    """Each engine's median seconds a call in its best round, its texts and its peak MB."""
    with ExitStack() as stack:
        workers = {name: stack.enter_context(closing(Rewriter(**each, **shared))) for name, each in entries.items()}
        seconds, texts, running = dict.fromkeys(workers, float("inf")), {}, list(workers)
        for _ in range(rounds):
            for name in running:
                times, texts[name] = workers[name].timed(calls)
                seconds[name] = min(seconds[name], median(times))
            limit = FAR_BEHIND * _fastest_peer(seconds)
            running = [name for name in running if name == "uwaga" or seconds[name] < limit]
        return seconds, texts, {name: worker.ask("facts")["peak_bytes"] / 1e6 for name, worker in workers.items()}


def _fastest_peer(seconds):
    return min(each for name, each in seconds.items() if name != "uwaga")


def _report(title, race, unit, speed, metrics, scores):
    """speed(seconds) and scores(texts) fill the columns that are named `unit` and `metrics`."""
    seconds, texts, peaks = race
    rows = [
        [name, speed(seconds[name]), *(f"{score:.2f}" for score in scores(texts[name])), f"{peaks[name]:,.0f}"]
        for name in seconds
    ]
    ratio, excess = _fastest_peer(seconds) / seconds["uwaga"], peaks["uwaga"] - peaks["CTranslate2"]
    last = ["**ratio to the fastest peer; MB over CTranslate2**", f"**{ratio:.2f}x**", *[""] * len(metrics)]
    table([title, unit, *metrics, "peak MB"], [*rows, [*last, f"**{excess:+,.0f}**"]])


def translate(precision, english, german, threads, rounds, search):
    english, german = english.splitlines()[:LINES], german.splitlines()[:LINES]

    def compare(work, beams, calls, references, unit, speed):
        entries = contenders(peers.TRANSLATOR, precision, work, search)
        race = _race(entries, calls, rounds, threads=threads, job=_to_german(beams))
        title = f"{peers.TRANSLATOR}, {precision}, {work}"
        _report(title, race, unit, speed, ["BLEU"], lambda texts: [corpus_bleu(texts, [references]).score])

    some = slice(None, None, LINES // SINGLE_LINES)
    singles = [[line] for line in english[some]]
    for work, beams in (("greedy", 1), ("4 beams", 4)):
        compare(work, beams, [english], german, "sentences a second", lambda seconds: f"{len(english) / seconds:.1f}")
        compare(f"{work}, one sentence", beams, singles, german[some], "median ms", lambda s: f"{s * 1000:.1f}")


def summarize(precision, records, threads, rounds, search):
    """Only articles that fit the context: the peers would cut the others, and uwaga would read them in parts."""
    model, scorer = peers.SUMMARIZER, RougeScorer(["rouge1", "rouge2", "rougeL"], use_stemmer=True)
    tokenizer = Tokenizer.from_file(str(peers.folder(model) / "tokenizer.json"))
    context = _settings(model, "config.json")["max_position_embeddings"]
    records = map(json.loads, records.strip().split("\n"))
    records = [each for each in records if len(tokenizer.encode(each["article"])) <= context][:ARTICLES]

    def scores(texts):
        found = [scorer.score(record["summary"], text) for record, text in zip(records, texts, strict=True)]
        return [100 * mean(each[kind].fmeasure for each in found) for kind in scorer.rouge_types]

    entries, job = contenders(model, precision, "summaries", search), _settings(model, "generation_config.json")
    race = _race(entries, [[each["article"] for each in records]], rounds, threads=threads, job=job)
    title, metrics = f"{model}, {precision}, {len(records)} articles", ["ROUGE-1", "ROUGE-2", "ROUGE-L"]
    _report(title, race, "articles a minute", lambda seconds: f"{60 * len(records) / seconds:.1f}", metrics, scores)


def _command_peak(precision, lines):
    with tempfile.TemporaryDirectory() as folder:
        english, german = Path(folder, "news.en"), Path(folder, "news.de")
        english.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        command = ["translate", "--model", peers.TRANSLATOR, "--precision", precision, "--target", "de", "--beams", "1"]
        peak = peak_of(*command, "--input", english, "--output", german)
        if german.read_bytes().count(b"\n") != len(lines):
            raise RuntimeError(f"{command} did not give {len(lines)} lines")
        return peak


def memory(precision, english, threads):
    """The whole command on a file, and on one ten times as long."""
    lines = english.splitlines()[:LINES]
    _command_peak(precision, lines[:SINGLE_LINES])  # a first-ever run would count the compiler's memory
    short, long = _command_peak(precision, lines), _command_peak(precision, lines * 10)
    entry = contenders(peers.TRANSLATOR, precision, "greedy")["CTranslate2"]
    with closing(Rewriter(**entry, threads=threads, job=_to_german(1))) as worker:
        worker.timed([lines])
        theirs = worker.ask("facts")["peak_bytes"] / 1e6
    rows = [
        [f"CTranslate2, {len(lines):,} lines", f"{theirs:,.0f}", ""],
        [f"`uwaga translate`, {len(lines):,} lines", f"{short:,.0f}", f"**{short - theirs:+,.0f}**"],
        [f"`uwaga translate`, {10 * len(lines):,} lines", f"{long:,.0f}", f"**{long - theirs:+,.0f}**"],
        ["**growth on the longer file**", f"**{long - short:+,.0f}**", ""],
    ]
    table([f"{peers.TRANSLATOR}, {precision}, greedy", "peak MB", "over CTranslate2"], rows)
