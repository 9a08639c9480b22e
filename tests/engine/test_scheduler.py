"""Random arrivals, forks, cancels and restarts on a tight pool, over a runner whose answers prove its pages."""

import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from uwaga import UwagaError
from uwaga.config import AlibiPositions, Config, FeedForwardConfig
from uwaga.engine import Engine, Generation, Sampling, Scoring
from uwaga.engine.pages import PagePool
from uwaga.engine.sampling import uniform
from uwaga.ops.batch import PAGE
from uwaga.ops.runner import Capacity, Choice, Runner


def successor(history, chance):
    return zlib.crc32(repr((history, chance)).encode()) % 5


class Ledger(Runner):
    """Keeps tokens where keys and values would be. Each answer depends on all that it reads back from the pages."""

    def __init__(self, capacity):
        super().__init__(Config(5, 1, 1000, (), FeedForwardConfig(1), AlibiPositions()), capacity)
        self.pages, self.page_bytes = capacity.pages, 100 << 20
        self.slots = [[None] * PAGE for _ in range(self.pages)]

    def _step(self, segments, draws):
        written = [
            (s.pages[at // PAGE], at % PAGE, token) for s in segments for at, token in enumerate(s.tokens, s.start)
        ]
        assert len({place[:2] for place in written}) == len(written)
        for page, slot, token in written:
            self.slots[page][slot:] = [token] + [None] * (PAGE - slot - 1)
        histories = []
        for segment in segments:
            known, end = (
                [token for page in segment.pages for token in self.slots[page]],
                segment.start + len(segment.tokens),
            )
            histories += [known[: at + 1] for at in range(end - segment.outputs, end)]
        pairs = zip(histories, draws, strict=True)
        return [Choice(successor(history, draw.uniform), successor(history, draw.forced)) for history, draw in pairs]

    def copy_page(self, source, target):
        self.slots[target] = list(self.slots[source])

    def logits(self, rows):
        raise NotImplementedError

    def load(self, weights):
        raise NotImplementedError


def expected(prompt, count, sample):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(successor(tokens, uniform(0, sample, len(tokens))))
    return tokens[len(prompt) :]


LENGTHS = st.sampled_from([2, 5, PAGE - 1, PAGE, PAGE + 1, 2 * PAGE, 2 * PAGE + 7])
PROMPTS = st.builds(
    lambda length, turn, token: [0 if at < turn else token for at in range(length)], LENGTHS, LENGTHS, st.integers(1, 2)
)
EVENTS = st.one_of(
    st.tuples(st.just("generate"), PROMPTS, st.sampled_from([1, 2, 30, 57]), st.integers(1, 5)),
    st.tuples(st.just("score"), PROMPTS),
    st.tuples(st.just("cancel"), st.integers(0, 50)),
    st.tuples(st.just("steps"), st.integers(1, 40)),
    st.tuples(st.just("restart")),
)


@settings(max_examples=250)
@given(
    events=st.lists(EVENTS, min_size=5, max_size=25),
    capacity=st.builds(
        Capacity, st.sampled_from([3, 33, 200]), st.sampled_from([2, 16]), st.sampled_from([4, 5, 8, 30])
    ),
)
def test_every_request_ends_right_and_no_page_leaks(events, capacity):
    engine, wanted = Engine(Ledger(capacity)), []
    scheduler, pool = engine.scheduler, engine.scheduler.pool

    def step():
        busy = engine.step()
        held = [page for sequence in scheduler.running for page in sequence.pages]
        assert [pool.holders(page) for page in range(pool.size)] == [held.count(page) for page in range(pool.size)]
        assert pool.available + pool.in_use == pool.size
        return busy

    for event in events:
        match event:
            case ("generate", prompt, count, samples):
                group = [Generation(prompt, Sampling(count, temperature=1.0), sample) for sample in range(samples)]
                group[0].followers = group[1:]
                scheduler.waiting.append(group[0])
                wanted += [(each.future, expected(prompt, count, sample)) for sample, each in enumerate(group)]
            case ("score", prompt):
                scheduler.waiting.append(scoring := Scoring(prompt))
                wanted.append((scoring.future, [successor(prompt[:at], prompt[at]) for at in range(1, len(prompt))]))
            case ("cancel", which) if wanted:
                wanted[which % len(wanted)][0].cancel()
            case ("steps", count):
                for _ in range(count):
                    step()
            case ("restart",):
                scheduler.restart()
    assert not all(step() for _ in range(150 * len(wanted) + 1)), "it never ended"
    assert (pool.in_use, pool.available) == (0, pool.size)
    for future, want in wanted:
        if not future.cancelled():
            assert getattr(future.result(0), "tokens", future.result(0)) == want


def test_samples_compute_their_prompt_once():
    engine = Engine(Ledger(Capacity(pages=30)))
    group = [Generation([1] * 100, Sampling(1, temperature=1.0), sample) for sample in range(4)]
    group[0].followers = group[1:]
    engine.submit(group[:1])
    assert [each.future.result(10).tokens for each in group] == [expected([1] * 100, 1, sample) for sample in range(4)]
    assert engine.scheduler.counters.computed_tokens == 100 + 3


def test_what_can_never_fit_is_refused():
    with pytest.raises(UwagaError, match=r"needs 65 tokens of cache.*holds 64"):
        Engine(Ledger(Capacity(pages=2))).submit([Generation([1] * 60, Sampling(6))])


def test_a_failing_step_fails_its_requests_and_not_the_engine(monkeypatch):
    engine = Engine(Ledger(Capacity(pages=4)))
    first, second = (Generation([1, 2], Sampling(3, temperature=1.0)) for _ in range(2))
    with monkeypatch.context() as patch:
        patch.setattr(engine.runner, "_step", lambda *_: 1 / 0)
        engine.submit([first])
        assert isinstance(first.future.exception(10), ZeroDivisionError)
    engine.submit([second])
    assert second.future.result(10).tokens == expected([1, 2], 3, 0)
    assert engine.scheduler.pool.in_use == 0


def test_idle_prefixes_do_not_grow_memory_without_end():
    pool, touched = PagePool(1000, keep=3), set()
    for number in range(100):
        touched.add(page := pool.take())
        pool.publish(page, bytes([number]))
        pool.release([page])
    assert len(touched) == 4
    assert [bool(pool.find([bytes([number])])) for number in (95, 96, 99)] == [False, True, True]
