"""Tokens a second in training, against transformers with and without torch.compile, at the same shape."""

import sys
from contextlib import ExitStack, closing

from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForMaskedLM, AutoModelForSeq2SeqLM

from benchmarks import seeded
from benchmarks.report import table
from benchmarks.worker import Worker
from uwaga.ops.cpu.target import TARGET

BATCH, LENGTH = 16, 256
SIZES = {"hidden_size": 256, "num_hidden_layers": 6, "num_attention_heads": 4}
NETWORKS = {  # with no dropout, so that the losses can be compared
    "llama": (AutoModelForCausalLM, SIZES | {"intermediate_size": 688}),
    "bert": (
        AutoModelForMaskedLM,
        SIZES | {"intermediate_size": 1024, "hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0},
    ),
    "t5": (AutoModelForSeq2SeqLM, {"d_model": 256, "num_layers": 3, "num_heads": 4, "d_ff": 1024, "dropout_rate": 0.0}),
}
ENGINES = {
    "uwaga": ("Uwaga", {}),
    "transformers": ("Transformers", {"compiled": False}),
    "transformers, compiled": ("Transformers", {"compiled": True}),
}


def compare(threads, rounds):
    dtype = "bfloat16" if TARGET.multiplies_bfloat16 else "float32"
    for family, (kind, shape) in NETWORKS.items():
        folder = seeded.saved(f"{family}-to-train", AutoConfig.for_model(family, vocab_size=4096, **shape), kind)
        with ExitStack() as stack:
            workers, steps = {}, {name: [] for name in ENGINES}
            for name, (engine, settings) in ENGINES.items():
                settings = {"path": str(folder), "threads": threads, "dtype": dtype, **settings}
                workers[name] = stack.enter_context(closing(Worker(sys.executable, f"trainers:{engine}", **settings)))
            for name in [*workers] * (1 + rounds):
                steps[name].append(workers[name].take_turn("train", BATCH, LENGTH))
            peaks = {name: worker.ask("facts")["peak_bytes"] for name, worker in workers.items()}
        rates = {name: BATCH * LENGTH / min(seconds for seconds, _ in each[1:]) for name, each in steps.items()}
        rows = [
            [name, f"{rates[name]:,.0f}", f"{first[0]:.1f}", f"{last[1]:.4f}", f"{peaks[name] / 1e6:,.0f}"]
            for name, (first, *_, last) in steps.items()
        ]
        ratio = ["**ratio to the fastest peer**", f"**{rates.pop('uwaga') / max(rates.values()):.2f}x**", "", "", ""]
        table([f"{family}, {dtype}", "tokens/s", "first step, s", "last loss", "peak MB"], [*rows, ratio])
