"""uwaga's encoders against themselves: task scores in int8 and in float32, and memory on a short file and a long."""

import csv
import tempfile
from itertools import cycle, islice
from pathlib import Path

import numpy as np

import uwaga
from benchmarks import peers
from benchmarks.processes import peak_of
from benchmarks.report import table

CLASS_INDEX = {"column": {"image": "file", "label": "class_index"}}
SCORED = [  # a model, its file in the data folder, the metrics to show, and the options of evaluate
    ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", "sst2/dev.tsv", ["accuracy"], {}),
    (peers.MINILM, "stsb/stsb-en-dev.csv", ["spearman"], {}),
    ("distilbert/distilbert-base-cased-distilled-squad", "xquad/xquad.en.json", ["exact_match", "f1"], {}),
    ("dslim/bert-base-NER", "wnut17/dev.conll", ["f1"], {}),
    (peers.VIT, "imagenet-sample/labels.csv", ["accuracy"], CLASS_INDEX),
    (peers.SWIN, "imagenet-sample/labels.csv", ["accuracy"], CLASS_INDEX),
]
ROWS, SHORT = 20_000, 48  # the rows of the shorter file, and the characters of a row at most


def accuracy(data, threads, limit=None):
    rows = []
    for model, file, metrics, options in SCORED:
        exact, rounded = (
            uwaga.evaluate(model, data / file, precision=precision, threads=threads, limit=limit, **options)
            for precision in ("float32", "int8")
        )
        for metric in metrics:
            scores = [f"{exact[metric]:.2f}", f"{rounded[metric]:.2f}", f"**{rounded[metric] - exact[metric]:+.2f}**"]
            rows.append([f"{model}, {Path(file).parent}", metric, f"{exact['examples']:,}", *scores])
    table(["task scores", "metric", "examples", "float32", "int8", "change"], rows)


def _command_peak(precision, texts, count):
    with tempfile.TemporaryDirectory() as folder:
        questions, vectors = Path(folder, "questions.csv"), Path(folder, "vectors.npy")
        with questions.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("id", "text"), *enumerate(islice(cycle(texts), count))])
        command = ["embed", "--model", peers.MINILM, "--precision", precision, "--column", "text"]
        peak = peak_of(*command, "--input", questions, "--output", vectors)
        if len(np.load(vectors, mmap_mode="r")) != count:
            raise RuntimeError(f"{command} did not give {count} vectors")
        return peak, vectors.stat().st_size / 1e6


def memory(precision, questions):
    """The whole command on a file, and on one ten times as long."""
    with questions.open(encoding="utf-8", newline="") as file:
        texts = [row["text"] for row in csv.DictReader(file) if len(row["text"]) <= SHORT]
    _command_peak(precision, texts, 100)  # a first-ever run would count the compiler's memory
    found = {count: _command_peak(precision, texts, count) for count in (ROWS, 10 * ROWS)}
    rows = [[f"`uwaga embed`, {count:,} rows", *(f"{mb:,.0f}" for mb in sizes)] for count, sizes in found.items()]
    growth = (f"**{long - short:+,.0f}**" for short, long in zip(*found.values(), strict=True))
    last = ["**growth on the longer file**", *growth]
    table([f"{peers.MINILM}, {precision}", "peak MB", "MB of results"], [*rows, last])
