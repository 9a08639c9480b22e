"""Times uwaga and its peers in turn at embedding texts and classifying images, each peer as a probe finds it best."""

import csv
import hashlib
import json
import sys
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cache
from statistics import mean

import numpy as np

from benchmarks import peers
from benchmarks.encoders import tokenizer_of
from benchmarks.report import table
from benchmarks.rewriting import FAR_BEHIND, WIDE
from benchmarks.worker import Encoder

LINES, SINGLE_LINES, SHORT, PASSAGE, IMAGES, IMAGE_SAMPLE = 1000, 50, 16, 512, 48, 16
SIZES = {  # the sentences of a probe, the passages of a race, and those of a probe
    peers.MINILM: (256, 48, 16),
    peers.BERT: (64, 16, 4),
}
PROBE_SECONDS = 0.3  # a sample that takes less is repeated
ROUNDS_SECONDS = 15  # after two rounds, another starts only within this time
TRANSFORMERS = "transformers bfloat16"


@dataclass
class Work:
    inputs: list
    sample: list  # the places in `inputs` of those that a probe takes
    batch: int  # where the search starts; 0 for one input a call
    shape: list | None = None
    whole: bool = False  # even a peer that is far behind gets all the inputs

    def calls(self, places):
        inputs = [self.inputs[at] for at in places]
        return [inputs] if self.batch else [[each] for each in inputs]


def contenders(source, precision, images=False):
    """Each peer at like precision: its engine, and the settings to try, by what they add to its name."""
    task = "image-classification" if images else "feature-extraction"
    ir = {"path": str(peers.openvino(source, "int8" if precision == "int8" else "fp32", task))}
    hint, group = "INFERENCE_PRECISION_HINT", "DYNAMIC_QUANTIZATION_GROUP_SIZE"
    hints = {"": {hint: "f32" if precision == "float32" else "bf16"}}
    if precision == "int8":
        hints = {
            "groups of 128": {hint: "f32", group: 128},
            "groups of 32": {hint: "f32", group: 32},
            "bf16 hint": {hint: "bf16", group: 0},
            "bf16 hint, groups of 128": {hint: "bf16", group: 128},
        }
    found = {"OpenVINO": ("OpenVino", {name: ir | each for name, each in hints.items()})}
    if precision != "bfloat16":
        last = ["quantize"] if precision == "int8" else []
        graphs = {"fused": peers.onnx(source, "fuse", *last), "unfused": peers.onnx(source, *last)}
        found["ONNX Runtime"] = "OnnxRuntime", {name: {"path": str(path)} for name, path in graphs.items()}
        if not images:
            path = str(peers.ctranslate2(source, precision))
            found["CTranslate2"] = "CTranslate2", {"": {"path": path, "precision": precision, **WIDE}}
    if precision != "int8":
        found["transformers"] = "Transformers", {"": {"path": str(source), "dtype": precision}}
    return {f"{name} {precision}": each for name, each in found.items()}


def _search(worker, variants, work, threads):
    """Leaves the worker at its fastest settings, and names them. It varies one thing at a time."""
    calls = work.calls(work.sample)

    @cache
    def seconds(variant, parallel, batch):
        worker.ask("configure", {"batch": batch or 1, "parallel": parallel, **variants[variant]})
        worker.timed([calls[0][: batch * threads]] if batch else calls[:1], wait=False)
        return _briefly(worker, calls, wait=False)

    batch, parallel = work.batch, bool(work.batch)
    variant = min(variants, key=lambda each: seconds(each, parallel, batch))
    parallel = min((True, False), key=lambda each: seconds(variant, each, batch))
    for factor in (2, 0.5):
        while 1 <= (other := int(batch * factor)) <= len(work.sample) // (threads if parallel else 1):
            if seconds(variant, parallel, other) >= seconds(variant, parallel, batch):
                break
            batch = other
    worker.ask("configure", {"batch": batch or 1, "parallel": parallel, **variants[variant]})
    names = [f"batch {batch}", parallel and "one on each core"] if batch else [parallel and "on one core"]
    return [variant, *names], seconds(variant, parallel, batch)


def _briefly(worker, calls, wait=True):
    started, best = time.perf_counter(), worker.timed(calls, wait)[0]
    while time.perf_counter() - started < PROBE_SECONDS:
        best = min(best, worker.timed(calls, wait=False)[0])
    return best


def _race(source, precision, rivals, work, threads, rounds):
    """For each engine: its row's name, its seconds an input, the places of the inputs that it read, and its results."""
    shared, everything = {"source": str(source), "threads": threads}, list(range(len(work.inputs)))
    with ExitStack() as stack:
        ours = stack.enter_context(closing(Encoder(sys.executable, "Uwaga", precision=precision, **shared)))
        ours.timed(work.calls(work.sample))
        workers, notes, probed = {"uwaga": ours}, {"uwaga": [f"uwaga {precision}"]}, {}
        for name, (engine, variants) in rivals.items():
            workers[name] = stack.enter_context(closing(Encoder(peers.PYTHON, engine, shape=work.shape, **shared)))
            chosen, probed[name] = _search(workers[name], variants, work, threads)
            notes[name] = [name, *filter(None, chosen)]
        for name in rivals:  # again, close together, so that a slow moment of the machine's puts no peer far behind
            probed[name] = min(probed[name], _briefly(workers[name], work.calls(work.sample)))
        places = dict.fromkeys(workers, everything)
        for name in rivals:
            if not work.whole and probed[name] > FAR_BEHIND * min(probed.values()):
                places[name] = work.sample
                notes[name].append(f"on the sample of {len(work.sample)} only")
        seconds, results, started = dict.fromkeys(workers, float("inf")), {}, time.perf_counter()
        for number in range(rounds):
            if number >= 2 and time.perf_counter() - started > ROUNDS_SECONDS:
                break
            for name, worker in workers.items():
                calls = work.calls(places[name])
                call, results[name] = worker.timed(calls)
                seconds[name] = min(seconds[name], call / len(calls[0]))
    return {name: (", ".join(notes[name]), seconds[name], places[name], results[name]) for name in workers}


def _report(head, race, speed, score, *also):
    """speed(seconds an input) and score(places, results) fill the columns. The peers in `also` get ratios too."""
    rows = [[name, speed(seconds), score(places, results)] for name, seconds, places, results in race.values()]
    theirs = {name: seconds for name, (_, seconds, *_) in race.items()}
    ours = theirs.pop("uwaga")
    ratios = {name: theirs[name] for name in also} | {"the fastest peer": min(theirs.values())}
    table(head, rows + [[f"**ratio to {name}**", f"**{each / ours:.2f}x**", ""] for name, each in ratios.items()])


def _reference(source, texts, threads):
    """The vectors of transformers in float32."""

    def make(file):
        with closing(Encoder(peers.PYTHON, "Transformers", source=str(source), threads=threads)) as worker:
            worker.ask("configure", {"batch": 8, "parallel": True, "path": str(source), "dtype": "float32"})
            np.save(file, worker.timed([texts])[1])

    digest = hashlib.sha256(json.dumps(texts).encode()).hexdigest()[:16]
    return np.load(peers.once(source.with_name(f"reference-{digest}.npy"), make))


def _compare_vectors(model, precision, title, unit, speed, work, threads, rounds):
    source = peers.encoder_folder(model)
    reference = _reference(source, work.inputs, threads).astype(np.float64)

    def lowest_cosine(places, vectors):
        want, got = reference[places], vectors.astype(np.float64)
        return f"{((want * got).sum(1) / np.linalg.norm(want, axis=1) / np.linalg.norm(got, axis=1)).min():.5f}"

    race = _race(source, precision, contenders(source, precision), work, threads, rounds)
    _report([f"{model}, {title}", unit, "lowest cosine"], race, speed, lowest_cosine)


def _a_second(seconds):
    return f"{1 / seconds:,.{1 if seconds > 0.01 else 0}f}"


def _lines(model, english):
    lines = english.splitlines()[:LINES]
    return lines, [*map(len, tokenizer_of(peers.encoder_folder(model)).encode_batch(lines))]


def sentences(model, precision, english, threads, rounds):
    """The sample is the sentences nearest the mean length, which need as little padding as a sorted whole does."""
    lines, lengths = _lines(model, english)
    usual = mean(lengths)
    sample = sorted(range(len(lines)), key=lambda at: abs(lengths[at] - usual))[: SIZES[model][0]]
    work, title = Work(lines, sample, 16), f"{len(lines):,} sentences"
    _compare_vectors(model, precision, title, "sentences a second", _a_second, work, threads, rounds)


def one_sentence(model, precision, english, threads, rounds):
    lines = [line for line, length in zip(*_lines(model, english), strict=True) if length <= SHORT][:SINGLE_LINES]
    work, title = Work(lines, [*range(0, len(lines), 3)], 0, whole=True), f"one sentence of up to {SHORT} tokens"
    _compare_vectors(model, precision, title, "median ms", lambda s: f"{s * 1000:.2f}", work, threads, rounds)


def passages(model, precision, english, threads, rounds):
    """Running text, cut where it has just enough tokens."""
    tokenizer, (_, count, sample) = tokenizer_of(peers.encoder_folder(model)), SIZES[model]
    rest, texts = " ".join(english.splitlines()), []
    while len(texts) < count:
        if len(offsets := tokenizer.encode(rest[: 20 * PASSAGE]).offsets) < PASSAGE:
            raise RuntimeError(f"the text is too short for {count} passages")
        end = offsets[PASSAGE - 2][1]  # a control token stands at each end
        if len(tokenizer.encode(rest[:end])) == PASSAGE:
            texts.append(rest[:end])
        rest = rest[end:]
    work, title = Work(texts, [*range(sample)], 1, [PASSAGE]), f"{count} passages of {PASSAGE} tokens"
    _compare_vectors(model, precision, title, "passages a second", _a_second, work, threads, rounds)


def images(model, precision, labels, threads, rounds):
    source = peers.encoder_folder(model)
    with labels.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))[:IMAGES]
    files, right = [str((labels.parent / row["file"]).resolve()) for row in rows], [row["class_index"] for row in rows]
    size = json.loads((source / "config.json").read_text())["image_size"]
    work = Work(files, [*range(IMAGE_SAMPLE)], 2, [3, size, size], whole=True)
    rivals = contenders(source, precision, images=True) | contenders(source, "bfloat16", images=True)
    race = _race(source, precision, rivals, work, threads, rounds)

    def top_1(_, classes):
        return f"{100 * np.mean(classes == np.array(right, int)):.1f}"

    _report([f"{model}, {len(files)} images", "images a second", "top-1"], race, _a_second, top_1, TRANSFORMERS)
