"""Mamba, RWKV and Jamba: training beside our own LLaMA, and the cost of a token as the context grows."""

import random
import sys
from contextlib import ExitStack, closing
from itertools import pairwise
from statistics import median

from benchmarks import seeded
from benchmarks.engines import count_active, count_parameters
from benchmarks.report import table
from benchmarks.worker import Decoder, Worker
from uwaga.checkpoint import Checkpoint
from uwaga.nn import outline
from uwaga.ops.cpu.target import TARGET

LENGTH, CONTEXTS, NEW = 256, (1000, 4000, 32_000), 256


def _outline(folder):
    return outline(Checkpoint(folder).config)


def training(names, batch, threads, rounds):
    for dtype in ("float32", "bfloat16") if TARGET.multiplies_bfloat16 else ("float32",):
        head = [f"training in {dtype}, {batch} x {LENGTH}", "M parameters", "tokens/s", "peak MB", "ratio to the LLaMA"]
        table(head, [row for name in names for row in _beside_llamas(name, dtype, batch, threads, rounds)])


def _beside_llamas(name, dtype, batch, threads, rounds):
    folders = {name: seeded.folder(name)}
    network = _outline(folders[name])
    folders["LLaMA of its size"] = seeded.llama_like(name, count_parameters(network))
    if network.config.experts:
        folders["LLaMA of its active size"] = seeded.llama_like(name, count_active(network))
    with ExitStack() as stack:
        workers, seconds = {}, {label: [] for label in folders}
        for label, folder in folders.items():
            worker = Worker(sys.executable, "trainers:Uwaga", path=str(folder), threads=threads, dtype=dtype)
            workers[label] = stack.enter_context(closing(worker))
            worker.ask("train", 1, LENGTH)  # compiles the kernels, and makes the optimiser's state
        for label in [*workers] * rounds:
            seconds[label].append(workers[label].take_turn("train", batch, LENGTH)[0])
        peaks = {label: worker.ask("facts")["peak_bytes"] for label, worker in workers.items()}
    for label, folder in folders.items():
        size, best = count_parameters(_outline(folder)), min(seconds[label])
        ratio = "" if label == name else f"**{best / min(seconds[name]):.0%}**"
        yield [label, f"{size / 1e6:.1f}", f"{batch * LENGTH / best:,.0f}", f"{peaks[label] / 1e6:,.0f}", ratio]


def long_context(threads, rounds):
    for name in (seeded.MAMBA, seeded.RWKV):
        runs = {length: [] for length in CONTEXTS}
        for length in CONTEXTS * rounds:
            runs[length].append(_after_prompt(seeded.folder(name), length, threads))
        rows = []
        for length, each in runs.items():
            token, prefill, peak, added = map(min, zip(*each, strict=True))
            memory = [f"{size / 1e6:,.0f}" for size in (peak, added)]
            rows.append([f"{length:,} tokens", f"{token * 1000:.2f}", f"{length / prefill:,.0f}", *memory])
        table([f"{name}, int8", "ms a token", "prefill tokens/s", "peak MB", "MB added by the request"], rows)


def _after_prompt(folder, length, threads):
    """The median seconds between new tokens, the seconds to the first, and the bytes of a fresh process."""
    with closing(Decoder(sys.executable, "Uwaga", path=str(folder), threads=threads, precision="int8")) as worker:
        before = worker.ask("facts")
        times = worker.take_turn("token_times", random.choices(range(before["vocabulary"]), k=length), NEW + 1)
        after = worker.ask("facts")
    token = median(later - earlier for earlier, later in pairwise(times))
    return token, times[0], after["peak_bytes"], after["resident_bytes"] - before["resident_bytes"]
