"""The four standard workloads, timed on any engines that can continue a batch of prompts."""

import random
import time
from collections.abc import Callable, Mapping
from itertools import product

from uwaga.errors import UwagaError
from uwaga.model import Model
from uwaga.progress import progress

Timed = Callable[[list[list[int]], int], float]
"""Continues each prompt greedily by exactly that many tokens, and returns the seconds that it took."""

PROMPT, NEW, STREAMS, PREFILL = 128, 64, 16, 512


def measure(model: Model, rounds: int = 3) -> dict[str, float]:
    def timed(prompts: list[list[int]], count: int) -> float:
        started = time.perf_counter()
        model.generate(prompts, max_tokens=count, temperature=0, ignore_eos=True)
        return time.perf_counter() - started

    if model.config.context <= PREFILL:
        raise UwagaError(f"timing needs a context of over {PREFILL} tokens, and the model's is {model.config.context}")
    return speeds({"": timed}, model.config.vocabulary, rounds)[""]


def speeds(engines: Mapping[str, Timed], vocabulary: int, rounds: int) -> dict[str, dict[str, float]]:
    """Tokens a second, from the best of some rounds. Engines take turns, and no prompt repeats, so none is cached."""
    decoding = product((1, STREAMS), [PROMPT], (1, NEW + 1))
    jobs = [*decoding, (STREAMS, PROMPT, NEW), (1, PREFILL, 1)]
    best = {name: dict.fromkeys(jobs, float("inf")) for name in engines}
    with progress("Timing", rounds * len(jobs), " runs") as advance:
        for job in jobs * rounds:
            streams, length, count = job
            prompts = [random.SystemRandom().choices(range(vocabulary), k=length) for _ in range(streams)]
            for name, timed in engines.items():
                best[name][job] = min(best[name][job], timed(prompts, count))
            advance(1)
    return {name: _rates(seconds) for name, seconds in best.items()}


def _rates(seconds: Mapping[tuple[int, int, int], float]) -> dict[str, float]:
    def decoding(streams: int) -> float:
        """By the time that more tokens add to that of the prompts and their first tokens."""
        return streams * NEW / (seconds[streams, PROMPT, NEW + 1] - seconds[streams, PROMPT, 1])

    return {
        "one stream": decoding(1),
        f"{STREAMS} streams": decoding(STREAMS),
        "end to end": STREAMS * NEW / seconds[STREAMS, PROMPT, NEW],
        "prefill": PREFILL / seconds[1, PREFILL, 1],
    }
