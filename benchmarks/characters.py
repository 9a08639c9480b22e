"""Shakespeare's characters: the split, the loss on the last tenth, and a race with nanoGPT's recipe."""

import torch

import uwaga
from benchmarks import nanogpt
from benchmarks.processes import measured
from benchmarks.report import table
from benchmarks.runs import Run, show_commands

FILE, START, METRIC = "tinyshakespeare/input.txt", "--preset gpt-tiny --tokenizer char", "nats a character"
SHARE = 1 / 5  # of nanoGPT's time


def parts(bench):
    text = (bench.data / FILE).read_text(encoding="utf-8")
    cut = int(0.9 * len(text))
    return bench.written("first-nine-tenths.txt", text[:cut]), bench.written("last-tenth.txt", text[cut:])


def loss(score, ids, window):
    """Windows share one id, so each after the first is scored once, and from its own window alone, as in nanoGPT."""
    return -sum(sum(score(ids[at : at + window])) for at in range(0, len(ids) - 1, window - 1)) / (len(ids) - 1)


def our_loss(folder, test):
    model, text = uwaga.load(folder, precision="float32"), test.read_text(encoding="utf-8")
    if len(ids := model.tokenizer.encode(text)) != len(text):
        raise RuntimeError(f"{len(text):,} characters became {len(ids):,} tokens")
    return loss(model.score, ids, model.network.config.context)


def their_loss(weights, train, test):
    _, ids, vocabulary = nanogpt.encoded(train, test)
    network = nanogpt.GPT(vocabulary).requires_grad_(False)
    network.load_state_dict(torch.load(weights))
    return loss(lambda window: (-network(window[None])).tolist(), ids, nanogpt.CONTEXT + 1)


def race(bench, steps=nanogpt.STEPS):
    (train, test), weights = parts(bench), bench.out / "nanogpt.pt"
    options = [*START.split(), "--data", train]
    Run(bench, "warm-up", *options, "--steps", 2)  # a first-ever run compiles kernels
    trial = Run(bench, "warm-up", *options, "--steps", 2)
    unclocked = trial.seconds - trial.result["seconds"]  # Python's own start and exit
    seconds, peak = measured("-m", "benchmarks.nanogpt", train, test, weights, steps, bench.threads)
    minutes = bench.minutes or round((SHARE * seconds - unclocked) / 60, 3)
    run = Run(bench, "learn-nanogpt", *options, "--minutes", minutes)
    ours, theirs = our_loss(run.folder, test), their_loss(weights, train, test)
    rows = [
        ["uwaga, gpt-tiny", f"{ours:.3f}", f"{run.seconds:.1f}", f"{run.result['steps']:,}", f"{run.peak:,.0f}"],
        ["nanoGPT's CPU recipe", f"{theirs:.3f}", f"{seconds:.1f}", f"{steps:,}", f"{peak:,.0f}"],
        ["**against it**", f"**{ours - theirs:+.3f}**", f"**{run.seconds / seconds:.1%}**", "", ""],
    ]
    table(["learn-nanogpt", METRIC, "seconds", "steps", "peak MB"], rows)
    show_commands(run)
