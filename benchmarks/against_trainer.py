"""Runs of `uwaga train` on real rows, each repeated with the same settings in transformers' Trainer."""

import json
from dataclasses import fields
from typing import NamedTuple

import numpy as np
import torch
from transformers import AutoModelForTokenClassification, AutoTokenizer

from benchmarks import peer_examples, peers
from benchmarks.processes import measured
from benchmarks.report import table
from benchmarks.runs import Run, show_commands
from uwaga.evaluation.entities import entities, precision_recall_f1
from uwaga.ops.cpu.target import TARGET
from uwaga.training.order import Order
from uwaga.training.recipes import Recipe
from uwaga.training.schedule import rate

WNUT = [f"wnut17/{part}.conll" for part in ("train", "dev", "test")]
DOLLY = ["dolly/train.jsonl", "dolly/dev.jsonl"]
VARIED = {  # a preset's task, its files, how many of their lines, and its context
    "llama-tiny": ("chat", DOLLY[:1], 192, 1024),
    "bert-tiny": ("classify", ["sst2/train.tsv"], 1 + 1536, 128),
    "t5-tiny": ("seq2seq", ["multi30k/train.en", "multi30k/train.de"], 1024, 256),
}
TAGGER = "google-bert/bert-base-cased"
PRECISION = "bfloat16" if TARGET.multiplies_bfloat16 else "float32"
ONLY_AT_THE_END = ("--eval-every", 1_000_000)


class Costs(NamedTuple):
    seconds: float  # of the whole process
    speed: float  # real tokens a second in the steps after the first, without evaluations
    peak: float

    def cells(self):
        return [f"{self.seconds:,.1f}", f"{self.speed:,.0f}", f"{self.peak:,.0f}"]


class Repeat:
    """Trainer's run, with the costs of both."""

    def __init__(self, bench, run, model, train, dev=()):
        self.run, self.folder = run, run.folder.with_name(f"{run.folder.name}-trainer")
        self.folder.mkdir(exist_ok=True)
        job = {
            "model": model,
            "train": train,
            "dev": dev,
            "settings": run.settings,
            "rate_shares": _rate_shares(run.settings),
            "evaluations": [record["step"] for record in run.records if "eval_loss" in record],
            "lora": run.settings["lora"] and _lora(run.folder),
            "bfloat16": PRECISION == "bfloat16",
            "pass": bench.peer_pass,
            "threads": bench.threads,
        }
        (self.folder / "job.json").write_text(json.dumps(job, default=str))
        seconds, peak = measured("-m", "benchmarks.peer_training", self.folder / "job.json", HF_HUB_OFFLINE="1")
        self.results = json.loads((self.folder / "results.json").read_text())
        self.theirs = Costs(seconds, _speed(self.results["steps"][1:]), peak)
        self.ours = Costs(run.seconds, _our_speed(run, np.array(self.results["sizes"])), run.peak)

    def facts(self):
        settings, theirs = self.run.settings, sum(tokens for tokens, _ in self.results["steps"])
        return (
            f"{settings['steps']:,} steps of {settings['batch_size']} rows at a rate of {settings['lr']:.2g}. "
            f"uwaga read {self.run.result['tokens']:,} real tokens, with {settings['optimizer']}; "
            f"Trainer read {theirs:,}, with fused AdamW and {self.results['rows']} rows in a pass."
        )

    def show(self, name, peer, metric, scores, digits):
        ours, theirs = (f"{score:.{digits}f}" for score in scores)
        ratios = (f"**{our / their:.2f}x**" for our, their in zip(self.ours, self.theirs, strict=True))
        rows = [["uwaga", ours, *self.ours.cells()], [peer, theirs, *self.theirs.cells()]]
        rows.append(["**against it**", f"**{scores[0] - scores[1]:+.{digits}f}**", *ratios])
        table([f"{name}, {PRECISION}", metric, "seconds", "real tokens/s", "peak MB"], rows)
        print(self.facts(), f"The best steps were {self.run.result['best_step']} and {self.results['best']['step']}.\n")
        show_commands(self.run)


def _rate_shares(settings):
    given = {each.name: settings[each.name] for each in fields(Recipe) if each.name in settings}
    recipe, steps = Recipe(**{"epochs": 1} | given), settings["steps"]
    return [rate(recipe, step + 1, (step + 0.5) / steps) / recipe.lr for step in range(steps)]


def _lora(folder):
    config = json.loads((folder / "adapter_config.json").read_text())
    return {name: config[name] for name in ("r", "lora_alpha", "target_modules")}


def _speed(stretches):
    return sum(tokens for tokens, _ in stretches) / sum(each for _, each in stretches) if stretches else float("nan")


def _our_speed(run, sizes):
    """The log has no count of tokens, so each step's is found from the order of the rows, and scaled to the total."""
    order = Order(len(sizes), run.settings["batch_size"], run.settings["seed"])
    tokens = np.array([sizes[order.picks(step)].sum() for step in range(run.result["steps"])])
    tokens = tokens * run.result["tokens"] / tokens.sum()
    return _speed([(tokens[steps].sum(), seconds) for steps, seconds in run.stretches()])


@torch.no_grad()
def entity_f1(folder, file):
    """In transformers, whoever trained the model. A word's tag is that of its first subword."""
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModelForTokenClassification.from_pretrained(folder)
    pairs = []
    for words, tags in peer_examples.sentences(file):
        ids, starts = peer_examples.first_subwords(tokenizer, words, model.config.max_position_embeddings)
        best = model(torch.tensor([ids])).logits[0].argmax(-1).tolist()
        found = [model.config.id2label[best[starts[word]]] if word in starts else "O" for word in range(len(words))]
        pairs.append((entities(tags), entities(found)))
    return precision_recall_f1(pairs)["f1"]


def _sentences(bench, file, count):
    blocks = ["\n".join(map("\t".join, zip(*each, strict=True))) for each in peer_examples.sentences(file)]
    return bench.written(f"{count}-{file.name}", "\n\n".join(blocks[:count]) + "\n")


def wnut(bench):
    train, dev, test = (bench.data / file for file in WNUT)
    if bench.rows:
        train, dev = _sentences(bench, train, bench.rows), _sentences(bench, dev, max(bench.rows // 4, 1))
    length = ["--epochs", f"{bench.epochs:g}"] if bench.epochs else []
    run = Run(bench, "learn-wnut", "--model", TAGGER, "--data", train, "--eval", dev, *length)
    repeat = Repeat(bench, run, TAGGER, [train], [dev])
    repeat.show("learn-wnut", "Trainer", "entity F1", [entity_f1(each.folder, test) for each in (run, repeat)], 2)


def dolly(bench):
    """Each side scores the dev rows once, at its end, so they choose no checkpoint."""
    train, dev = bench.head(DOLLY[0], bench.rows), bench.head(DOLLY[1], bench.rows and max(bench.rows // 4, 1))
    options = ["--model", peers.SMALL, "--lora", 16, "--data", train, "--eval", dev, *ONLY_AT_THE_END]
    run = Run(bench, "learn-dolly", *options)
    repeat = Repeat(bench, run, peers.SMALL, [train], [dev])
    losses = [run.result["eval_loss"], repeat.results["best"]["loss"]]
    repeat.show("learn-dolly", "Trainer with PEFT", "validation loss", losses, 4)


def varied(bench):
    """A first run of one step makes the folder that both sides load, with a tokenizer of the whole file."""
    rows, repeats = [], []
    for preset, (task, files, lines, context) in VARIED.items():
        whole, train, few = ([bench.head(file, count) for file in files] for count in (None, bench.rows or lines, 8))
        shape, shared = ["--set", "width=256", "--set", f"context={context}"], ["--task", task, "--eval", *few]
        start = Run(bench, preset, "--preset", preset, *shape, *shared, "--data", *whole, "--steps", 1)
        options = ["--model", start.folder, *shared, "--data", *train, "--epochs", 1, *ONLY_AT_THE_END]
        options += ["--optimizer", "adamw", "--dropout", 0, "--smoothing", 0]
        rounds = [
            Repeat(bench, Run(bench, f"train-varied-{preset}", *options), start.folder, train)
            for _ in range(bench.rounds or 1)
        ]
        ours, theirs = max(each.ours.speed for each in rounds), max(each.theirs.speed for each in rounds)
        peaks = (f"{side.peak:,.0f}" for side in (rounds[-1].ours, rounds[-1].theirs))
        name = f"{preset}, {files[0].partition('/')[0]}"
        rows.append([name, f"{ours:,.0f}", f"{theirs:,.0f}", f"**{ours / theirs:.2f}x**", *peaks])
        repeats.append((preset, start, rounds[-1]))
    table([f"real tokens/s, {PRECISION}", "uwaga", "Trainer", "ratio", "uwaga's peak MB", "Trainer's"], rows)
    print(*(f"- {preset}: {repeat.facts()}" for preset, _, repeat in repeats), "", sep="\n")
    show_commands(*(run for _, start, repeat in repeats for run in (start, repeat.run)))
