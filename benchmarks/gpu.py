"""Serving on a GPU in bfloat16, beside transformers on the same seeded weights: python -m benchmarks.gpu [SHAPE]..."""

import argparse
import gc
import os
import random
import statistics
import tempfile
import time

import torch
import transformers
import triton

from benchmarks import gpu_rival as rival
from benchmarks.report import table
from uwaga.checkpoint import Checkpoint
from uwaga.checkpoint.tensors import HeldTensors
from uwaga.engine import Generation, Sampling
from uwaga.model.adapters import Adapters
from uwaga.model.loading import started

REQUESTS, PROMPTS, REPLIES = 256, (32, 512), (16, 256)
PROMPT, NEW = 128, 128  # of one stream
CHECKED = 8  # of the mixed requests, beside the one stream


class Held(Checkpoint):
    """transformers' tensors as they lie on the GPU, which saves writing them to a disk."""

    def __init__(self, model, folder):
        self._held = HeldTensors(model.state_dict())
        model.config.save_pretrained(folder)
        super().__init__(folder)

    def _open(self, folder):
        self._places |= {self._short(name): (self._held, name) for name in self._held.tensors}


def seconds(work, *given):
    torch.cuda.synchronize()
    start, result = time.perf_counter(), work(*given)
    torch.cuda.synchronize()
    return time.perf_counter() - start, result


def bandwidth():
    """Bytes read and written in a second, by a large copy."""
    source = torch.randn(1 << 30, device="cuda")
    target = torch.empty_like(source)
    return 2 * source.nbytes / min(seconds(target.copy_, source)[0] for _ in range(10))


def ids(draws, count):
    return draws.choices(range(2, 32_000), k=count)


def mixed(seed):
    """Each a prompt and the length of its reply. The lengths are always the same, and no prefix is."""
    lengths, tokens = random.Random(0), random.Random(seed)
    return [(ids(tokens, lengths.randint(*PROMPTS)), lengths.randint(*REPLIES)) for _ in range(REQUESTS)]


def one_stream(generate):
    """Tokens a second, from the time that more of them add to that of the prompt and the first."""
    draws = random.Random(1)
    few, many = (min(seconds(generate, [(ids(draws, PROMPT), count)])[0] for _ in range(3)) for count in (1, NEW + 1))
    return NEW / (many - few)


def serve(model, requests, **options):
    """Through the engine, since one call of `generate` has one limit for all its prompts."""
    sequences = [
        Generation([0], Sampling(count, **options), source=prompt)
        if model.config.encoder
        else Generation(prompt, Sampling(count, **options))
        for prompt, count in requests
    ]
    model.engine.submit(sequences)
    return [each.future.result() for each in sequences]


def ours(theirs):
    """Our figures, and some prompts with their completions."""
    with tempfile.TemporaryDirectory() as folder:
        model = started(lambda: Adapters(Held(theirs, folder)), "bfloat16", "cuda", None, None, None, None)

    def generate(requests):
        [(prompt, count)] = requests
        return model.generate(prompt, max_tokens=count, ignore_eos=True)

    stream, alone = one_stream(generate), ids(random.Random(2), PROMPT)
    first, *later = (seconds(serve, model, mixed(seed)) for seed in range(4))
    sampled = seconds(lambda: serve(model, mixed(4), temperature=0.8, top_p=0.95))[0]
    checked = [(alone, generate([(alone, NEW)])), *zip((prompt for prompt, _ in mixed(3)), later[-1][1], strict=True)]
    return stream, first[0], statistics.median(each for each, _ in later), sampled, checked[: 1 + CHECKED]


def streamed_bytes(model):
    """The weights that a step of a decoder reads whole."""
    decoder = model.get_decoder()
    return (
        sum(each.nbytes for each in decoder.parameters())
        - decoder.embed_tokens.weight.nbytes
        + model.lm_head.weight.nbytes
    )


def tidy():
    time.sleep(1)  # an idle engine's thread holds its model for a moment
    gc.collect()
    torch.cuda.empty_cache()


def measure(shape, ceiling, alone):
    theirs, requests = rival.seeded(shape), mixed(0)
    tokens = sum(count for _, count in requests)
    stream, first, batch, sampled, checked = ours(theirs)
    tidy()
    figures = {"one stream, tokens/s": f"{stream:,.0f}"}
    if not theirs.config.is_encoder_decoder:
        figures["share of the bandwidth"] = f"{stream * streamed_bytes(theirs) / ceiling:.1%}"
    for name, taken in (("mixed", batch), ("mixed, first time", first), ("mixed, sampled", sampled)):
        figures[f"{name}, tokens/s"] = f"{tokens / taken:,.0f}"
    if not alone:
        figures["generate, one stream"] = f"{one_stream(lambda some: rival.generate(theirs, some)):,.0f}"
        best = seconds(rival.generate, theirs, requests)[0]
        figures["generate, mixed"] = f"{tokens / best:,.0f}"
        tidy()
        if not theirs.config.is_encoder_decoder:  # it has no continuous batching for those
            taken = rival.continuous(theirs, requests, patience=2 * best)
            figures["continuous batching, mixed"] = (
                f"{tokens / taken:,.0f}" if taken else f"under {tokens / 2 / best:,.0f}"
            )
            best = min(best, taken or best)
            tidy()
        figures["mixed, times the better"] = f"{best / batch:.1f}"
    rounded = rival.logprobs(theirs, checked)
    exact, got = (
        rival.logprobs(theirs.float(), checked),
        torch.tensor([x for _, each in checked for x in each.logprobs]),
    )
    for name, logprobs in (("uwaga", got), ("transformers", rounded)):
        figures[f"error of a logprob, {name}"] = f"{(logprobs - exact).abs().mean():.4f}"
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", help=f"By default all: {', '.join(rival.SHAPES)}.")
    parser.add_argument("--alone", action="store_true", help="Do not time transformers.")
    options = parser.parse_args()
    if unknown := set(options.shapes) - rival.SHAPES.keys():
        parser.error(f"there is no shape {min(unknown)}")
    if not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU")
    os.environ["UWAGA_TRITON"] = "1"
    ceiling, versions = bandwidth(), (f"{each.__name__} {each.__version__}" for each in (torch, triton, transformers))
    print(f"{torch.cuda.get_device_name()}, {ceiling / 1e9:,.0f} GB/s in a copy; {', '.join(versions)}\n")
    for shape in options.shapes or rival.SHAPES:
        table([shape, ""], measure(shape, ceiling, options.alone).items())
        tidy()


if __name__ == "__main__":
    main()
