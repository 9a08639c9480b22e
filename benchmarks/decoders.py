"""Times uwaga and its peers in turn on one decoder, and prints speed, ratio, accuracy and memory."""

import sys
from contextlib import ExitStack, closing

import torch
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM

from benchmarks import limits, peers
from benchmarks.report import table
from benchmarks.worker import Decoder
from uwaga.timing import NEW, speeds

WINDOWS, WINDOW = 8, 512
WIDE_CACHE = {"KV_CACHE_PRECISION": "bf16"}


def contenders(source, precision):
    """Each peer at like precision, in every configuration that was its fastest in some workload."""
    if precision == "int8":
        ir = peers.openvino(source, "int8")
        return {
            "llama.cpp Q8_0": ("LlamaCpp", peers.gguf(source, "q8_0"), {"flash": True}),
            "OpenVINO int8, stateful": ("OpenVino", ir, {"paged": 0, **WIDE_CACHE}),
            "OpenVINO int8, paged": ("OpenVino", ir, {"paged": 512, **WIDE_CACHE}),
            "OpenVINO int8, paged, groups of 64": (
                "OpenVino",
                ir,
                {"paged": 2048, "DYNAMIC_QUANTIZATION_GROUP_SIZE": 64, **WIDE_CACHE},
            ),
            "CTranslate2 int8": ("CTranslate2", peers.ctranslate2(source, "int8"), {}),
        }
    ir = peers.openvino(source, "fp16")
    return {
        "llama.cpp BF16": ("LlamaCpp", peers.gguf(source, "bf16"), {"flash": True}),
        "llama.cpp F16": ("LlamaCpp", peers.gguf(source, "f16"), {"flash": True}),
        "OpenVINO 16-bit, paged": ("OpenVino", ir, {"paged": 512}),
        "OpenVINO 16-bit, paged, 16-bit cache": ("OpenVino", ir, {"paged": 2048, **WIDE_CACHE}),
        "transformers bfloat16": ("Transformers", source, {"dtype": "bfloat16"}),
    }


def divergences(workers, source, text):
    """Mean KL from the float32 model's next-token distribution, over the second half of each window."""
    reference = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    ids = Tokenizer.from_file(str(source / "tokenizer.json")).encode(text[:30_000]).ids
    sums = dict.fromkeys(workers, 0.0)
    for window in torch.tensor(ids[: WINDOWS * WINDOW]).view(WINDOWS, WINDOW):
        with torch.no_grad():
            want = reference(window[None]).logits[0, WINDOW // 2 :].log_softmax(-1)
        for name, worker in workers.items():
            got = torch.from_numpy(worker.logits(window.tolist()))[WINDOW // 2 :].float().log_softmax(-1)
            sums[name] += float((want.exp() * (want - got)).sum(-1).mean())
    return {name: f"{total / WINDOWS:.5f}" for name, total in sums.items()}


def compare(model, precision, text, threads, rounds):
    source = peers.folder(model)
    entries = {"uwaga": ("Uwaga", source, {"precision": precision}), **contenders(source, precision)}
    with ExitStack() as stack:
        workers = {}
        for name, (engine, path, settings) in entries.items():
            python = sys.executable if name == "uwaga" else peers.PYTHON
            workers[name] = stack.enter_context(
                closing(Decoder(python, engine, path=str(path), threads=threads, **settings))
            )
        shape, bandwidths = workers["uwaga"].ask("facts"), []

        def ours(prompts, count):
            """Memory's speed drifts on a shared machine, so it is probed right after the run that it bounds."""
            seconds = workers["uwaga"].timed(prompts, count)
            if (len(prompts), count) == (1, NEW + 1):
                bandwidths.append(limits.bandwidth(shape["weight_bytes"], threads))
            return seconds

        rates = speeds(
            {name: worker.timed for name, worker in workers.items()} | {"uwaga": ours}, shape["vocabulary"], rounds
        )
        facts = {name: worker.ask("facts") for name, worker in workers.items()}
        arithmetic = limits.arithmetic(precision, threads)
        errors = dict.fromkeys(workers, "") if model == "1b" else divergences(workers, source, text)

    rows = []
    for name, (_, path, _) in entries.items():
        size = facts[name].get("weight_bytes") or max(file.stat().st_size for file in (path, *path.glob("*.bin")))
        memory = [f"{size / shape['parameters']:.2f}", f"{facts[name]['peak_bytes'] / 1e6:,.0f}"]
        rows.append([name, *(f"{rate:,.0f}" for rate in rates[name].values()), errors[name], *memory])
    mine = rates.pop("uwaga")
    ratios = [f"**{rate / max(peer[work] for peer in rates.values()):.2f}x**" for work, rate in mine.items()]
    table(
        [f"{model}, {precision}", *mine, "KL", "bytes a weight", "peak MB"],
        [*rows, ["**ratio to the fastest peer**", *ratios, "", "", ""]],
    )
    _against_limits(mine, facts["uwaga"], max(bandwidths), arithmetic)


def _against_limits(rates, facts, bandwidth, arithmetic):
    streamed = rates["one stream"] * facts["weight_bytes"]
    multiplied = rates["prefill"] * 2 * facts["prefill_parameters"]
    spare = facts["peak_bytes"] - facts["weight_bytes"] - facts["page_bytes"]
    print(f"- One stream reads its weights at {streamed / bandwidth:.0%} of the measured {bandwidth / 1e9:.0f} GB/s.")
    print(f"- Prefill multiplies at {multiplied / arithmetic:.0%} of oneDNN's {arithmetic / 1e9:,.0f} GOP/s.")
    print(f"- Peak memory is the packed weights, the pages in use and {spare / 1e6:,.0f} MB.\n", flush=True)
