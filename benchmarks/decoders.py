"""Times uwaga and its peers in turn on one decoder, and prints speed, ratio, accuracy and memory."""

import math
import sys
from contextlib import ExitStack, closing

import torch
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM

from benchmarks import limits, peers, seeded
from benchmarks.report import table
from benchmarks.worker import Decoder
from uwaga.ops.cpu.target import TARGET
from uwaga.timing import NEW, PROMPT, speeds

WINDOWS, WINDOW = 8, 512
GGUF = {"int8": ["Q8_0"], "bfloat16": ["BF16", "F16"], "float32": ["F32"]}
ONE_STREAM = ", one stream only"
WIDE_CACHE = {"KV_CACHE_PRECISION": "bf16"}


def _llama_cpp(source, precision):
    return {
        f"llama.cpp {kind}": ("LlamaCpp", peers.gguf(source, kind.lower()), {"flash": True}) for kind in GGUF[precision]
    }


def contenders(source, precision):
    """Each peer at like precision, in every configuration that was its fastest in some workload."""
    if precision == "int8":
        ir = peers.openvino(source, "int8")
        return {
            **_llama_cpp(source, precision),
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
        **_llama_cpp(source, precision),
        "OpenVINO 16-bit, paged": ("OpenVino", ir, {"paged": 512}),
        "OpenVINO 16-bit, paged, 16-bit cache": ("OpenVino", ir, {"paged": 2048, **WIDE_CACHE}),
        "transformers bfloat16": ("Transformers", source, {"dtype": "bfloat16"}),
    }


def recurrent_contenders(model, source, precision):
    """llama.cpp has no RWKV-4. transformers has no int8, so it runs in whichever types are its fastest here."""
    dtypes = {"float32": ""}
    if precision != "float32" and TARGET.multiplies_bfloat16:
        dtypes["bfloat16"] = ""
    elif precision != "float32" and model == seeded.RWKV:
        dtypes["float16"] = ONE_STREAM  # half the bytes to read, but several times slower on more than one row
    return ({} if model == seeded.RWKV else _llama_cpp(source, precision)) | {
        f"transformers {dtype}{note}": ("Transformers", source, {"dtype": dtype}) for dtype, note in dtypes.items()
    }


def _windows(source, text, vocabulary):
    if text is None:
        return torch.randint(vocabulary, (2, WINDOW // 2), generator=torch.Generator().manual_seed(0))
    ids = Tokenizer.from_file(str(source / "tokenizer.json")).encode(text[:30_000]).ids
    return torch.tensor(ids[: WINDOWS * WINDOW]).view(WINDOWS, WINDOW)


def divergences(workers, source, text):
    """Mean KL from the float32 model's next-token distribution, over the second half of each window of text or ids."""
    reference = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    windows, sums = _windows(source, text, reference.config.vocab_size), dict.fromkeys(workers, 0.0)
    for window in windows:
        half = len(window) // 2
        with torch.no_grad():
            want = reference(window[None]).logits[0, half:].double().log_softmax(-1)
        for name, worker in workers.items():
            got = torch.from_numpy(worker.logits(window.tolist()))[half:].double().log_softmax(-1)
            sums[name] += float((want.exp() * (want - got)).sum(-1).mean())
    return {name: format(total / len(windows), ".5f" if text else ".1e") for name, total in sums.items()}


def _one_stream(timed):
    """The other workloads get rates that are not above 0."""
    return lambda prompts, count: timed(prompts, count) if list(map(len, prompts)) == [PROMPT] else math.inf


def compare(model, precision, text, threads, rounds):
    source = peers.folder(model)
    _compare(model, precision, source, contenders(source, precision), text, threads, rounds)


def compare_recurrent(model, precision, threads, rounds):
    source = seeded.folder(model)
    _compare(model, precision, source, recurrent_contenders(model, source, precision), None, threads, rounds)


def _compare(model, precision, source, others, text, threads, rounds):
    entries = {"uwaga": ("Uwaga", source, {"precision": precision}), **others}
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
                bandwidths.append(limits.bandwidth(_token_bytes(shape), threads))
            return seconds

        timers = {name: _one_stream(each.timed) if ONE_STREAM in name else each.timed for name, each in workers.items()}
        rates = speeds(timers | {"uwaga": ours}, shape["vocabulary"], rounds)
        facts = {name: worker.ask("facts") for name, worker in workers.items()}
        arithmetic = limits.arithmetic(precision, threads)
        errors = dict.fromkeys(workers, "") if model == "1b" else divergences(workers, source, text)

    rows = []
    for name, (_, path, _) in entries.items():
        size = facts[name].get("weight_bytes") or max(file.stat().st_size for file in (path, *path.glob("*.bin")))
        memory = [f"{size / shape['parameters']:.2f}", f"{facts[name]['peak_bytes'] / 1e6:,.0f}"]
        rows.append(
            [name, *(f"{rate:,.0f}" if rate > 0 else "" for rate in rates[name].values()), errors[name], *memory]
        )
    mine = rates.pop("uwaga")
    fastest = {work: max(peer[work] for peer in rates.values() if not math.isnan(peer[work])) for work in mine}
    ratios = [f"**{rate / fastest[work]:.2f}x**" for work, rate in mine.items()]
    table(
        [f"{model}, {precision}", *mine, "KL", "bytes a weight", "peak MB"],
        [*rows, ["**ratio to the fastest peer**", *ratios, "", "", ""]],
    )
    _against_limits(mine, facts["uwaga"], max(bandwidths), *arithmetic)


def _token_bytes(facts):
    """The weights that one token reads: not idle experts, nor an embedding that is only looked up."""
    return facts["weight_bytes"] * facts["token_parameters"] // facts["parameters"]


def _against_limits(rates, facts, bandwidth, arithmetic, dtype):
    streamed = rates["one stream"] * _token_bytes(facts)
    multiplied = rates["prefill"] * 2 * facts["prefill_parameters"]
    spare = facts["peak_bytes"] - facts["weight_bytes"] - facts["page_bytes"]
    print(f"- One stream reads its weights at {streamed / bandwidth:.0%} of the measured {bandwidth / 1e9:.0f} GB/s.")
    print(
        f"- Prefill multiplies at {multiplied / arithmetic:.0%} of oneDNN's {arithmetic / 1e9:,.0f} GOP/s in {dtype}."
    )
    print(f"- Peak memory is the packed weights, the pages in use and {spare / 1e6:,.0f} MB.\n", flush=True)
