"""The four standard workloads, for any engine that can continue a batch of prompts."""

import random
import time
from collections.abc import Callable

from uwaga.model import Model
from uwaga.progress import progress

Generate = Callable[[list[list[int]], int], object]
"""Continues each prompt greedily by exactly that many tokens."""

PROMPT, NEW, STREAMS, PREFILL = 128, 64, 16, 512


def measure(model: Model, rounds: int = 3) -> dict[str, float]:
    def generate(prompts: list[list[int]], count: int) -> object:
        return model.generate(prompts, max_tokens=count, temperature=0, ignore_eos=True)

    return speeds(generate, model.config.vocabulary, model.config.context, rounds)


def speeds(generate: Generate, vocabulary: int, context: int, rounds: int) -> dict[str, float]:
    """Tokens a second, from the best of some rounds. Every prompt is new, so no engine finds a prefix."""
    chance, shrink = random.Random(), max(1, -(-(PREFILL + 1) // context))
    prompt, new, prefill = (max(1, size // shrink) for size in (PROMPT, NEW, PREFILL))
    jobs = [
        (1, prompt, 1),
        (1, prompt, new + 1),
        (STREAMS, prompt, 1),
        (STREAMS, prompt, new + 1),
        (STREAMS, prompt, new),
        (1, prefill, 1),
    ]
    times: dict[tuple[int, int, int], list[float]] = {job: [] for job in jobs}
    with progress("Timing", rounds * len(jobs), " runs") as advance:
        for streams, length, count in jobs * rounds:
            prompts = [chance.choices(range(vocabulary), k=length) for _ in range(streams)]
            started = time.perf_counter()
            generate(prompts, count)
            times[streams, length, count].append(time.perf_counter() - started)
            advance(1)
    best = {job: min(each) for job, each in times.items()}

    def decoding(streams: int) -> float:
        """What `new` more tokens add to the time for the prompts and their first tokens."""
        return streams * new / (best[streams, prompt, new + 1] - best[streams, prompt, 1])

    return {
        "one stream": decoding(1),
        f"{STREAMS} streams": decoding(STREAMS),
        f"{STREAMS} requests, end to end": STREAMS * new / best[STREAMS, prompt, new],
        f"prefill of {prefill}": prefill / best[1, prefill, 1],
    }
