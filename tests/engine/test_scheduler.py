"""Random arrivals, forks, cancels and restarts on a tight pool, over a runner whose answers prove its pages."""

import zlib
from dataclasses import replace
from itertools import chain

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from uwaga import UwagaError
from uwaga.config import AlibiPositions, Config, FeedForwardConfig
from uwaga.engine import BeamSearch, Engine, Generation, Sampling, Scoring
from uwaga.engine.pages import PagePool
from uwaga.engine.sampling import uniform
from uwaga.engine.slots import slots_for
from uwaga.ops.batch import EMPTY, PAGE, Segment, Stop, transitions
from uwaga.ops.runner import Capacity, Choice, Runner


def successor(history, chance):
    return zlib.crc32(repr((history, chance)).encode()) % 5


def ranking(history):
    scores = [-zlib.crc32(repr((history, token)).encode()) / 2**32 for token in range(5)]
    return sorted(([score, token, score] for token, score in enumerate(scores)), reverse=True)


class Ledger(Runner):
    """Keeps tokens where keys and values would be. Each answer depends on all that it reads back from the pages.

    With slots, a recurrent state is all the tokens so far.
    """

    def __init__(self, capacity, encoder=False, grows=True):
        config = Config(5, 1, 1000, (), FeedForwardConfig(1), AlibiPositions())
        super().__init__(replace(config, encoder=config if encoder else None), capacity)
        self.pages, self.page_bytes = capacity.pages, 100 << 20
        self.slots, self.slot_bytes, self.grows = capacity.slots or 0, 1, grows
        self.cells, self.states = [[None] * PAGE for _ in range(self.pages)], {EMPTY: []}

    def _step(self, segments, draws, sources):
        written = [
            (s.pages[at // PAGE], at % PAGE, token)
            for s in (*sources, *segments * self.grows)
            for at, token in enumerate(s.tokens, s.start)
        ]
        assert len({place[:2] for place in written}) == len(written)
        for page, slot, token in written:
            self.cells[page][slot:] = [token] + [None] * (PAGE - slot - 1)
        histories = []
        for segment in segments:
            source, known = self.read(segment.source) if segment.source else [], self.read(segment)
            if self.slots:
                for token, read, write in zip(segment.tokens, *transitions([segment]), strict=True):
                    self.states[write] = state = [*self.states[read], token]
                assert state == known or not self.grows
                known = state
            histories += [source + known[: at + 1] for at in range(len(known) - segment.outputs, len(known))]
        pairs = zip(histories, draws, strict=True)
        return [
            Choice(
                successor(each, draw.uniform),
                successor(each, draw.forced),
                [*chain(*ranking(each)[: draw.ranked])],
            )
            for each, draw in pairs
        ]

    def read(self, segment):
        return [token for page in segment.pages for token in self.cells[page]][: segment.start + len(segment.tokens)]

    def copy_page(self, source, target, slots):
        self.cells[target] = self.cells[source][:slots] + [None] * (PAGE - slots)

    def logits(self, rows):
        raise NotImplementedError

    def load(self, weights):
        raise NotImplementedError


def expected(prompt, count, sample, source=()):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(successor([*source, *tokens], uniform(0, sample, len(tokens))))
    return tokens[len(prompt) :]


def searched(prompt, count, width, source):
    beams = [(0.0, [])]
    for _ in range(count):
        grown = [
            (total + score, [*new, token]) for total, new in beams for score, token, _ in ranking(source + prompt + new)
        ]
        beams = sorted(grown, reverse=True)[:width]
    return beams[0][1]


LENGTHS = st.sampled_from([2, 5, PAGE - 1, PAGE, PAGE + 1, 2 * PAGE, 2 * PAGE + 7])
PROMPTS = st.builds(
    lambda length, turn, token: [0 if at < turn else token for at in range(length)], LENGTHS, LENGTHS, st.integers(1, 2)
)
EVENTS = st.one_of(
    st.tuples(st.just("generate"), PROMPTS, st.sampled_from([1, 2, 30, 57]), st.integers(1, 5)),
    st.tuples(st.just("search"), PROMPTS, st.sampled_from([1, 2, 35]), st.integers(2, 3)),
    st.tuples(st.just("score"), PROMPTS),
    st.tuples(st.just("cancel"), st.integers(0, 50)),
    st.tuples(st.just("steps"), st.integers(1, 40)),
    st.tuples(st.just("restart")),
)


@settings(max_examples=600)
@given(
    events=st.lists(EVENTS, min_size=5, max_size=25),
    capacity=st.builds(
        Capacity, st.sampled_from([3, 33, 200]), st.sampled_from([2, 16]), st.sampled_from([4, 5, 8, 30])
    ),
    encoder=st.booleans(),
    slots=st.sampled_from([None, None, None, 1, 2, 4, 6, 9, 40]),
    attends=st.booleans(),
)
def test_every_request_ends_right_and_nothing_leaks(events, capacity, encoder, slots, attends):
    engine, wanted = Engine(Ledger(replace(capacity, slots=slots), encoder, attends or not slots)), []
    scheduler, pool = engine.scheduler, engine.scheduler.pool

    def step():
        busy = engine.step()
        held = [page for sequence in scheduler.running for strand in sequence.strands for page in strand.pages]
        held += [page for sequence in scheduler.running if sequence.source for page in sequence.source.pages]
        assert [pool.holders(page) for page in range(pool.size)] == [held.count(page) for page in range(pool.size)]
        assert pool.available + pool.in_use == pool.size
        if slots:
            held = [slot for each in scheduler.running for strand in each.strands for _, slot in strand.stops]
            assert [scheduler.slots.pool.holders(slot) for slot in range(slots)] == [*map(held.count, range(slots))]
        return busy

    def submit(sequences, results):
        if sequences[0].longest <= engine.room and slots_for(sequences[0]) <= (slots or 6):
            scheduler.waiting.add(sequences[:1], (None, "one", "other")[len(wanted) % 3])
            wanted.extend(zip((each.future for each in sequences), results, strict=True))

    for number, event in enumerate(events):
        source = [number % 5] * (1, PAGE + 1)[number % 2] * encoder
        match event:
            case ("generate", prompt, count, samples):
                group = [
                    Generation(prompt, Sampling(count, temperature=1.0), sample, source=source)
                    for sample in range(samples)
                ]
                group[0].followers = group[1:]
                submit(group, [expected(prompt, count, sample, source) for sample in range(samples)])
            case ("search", prompt, count, width):
                submit(
                    [BeamSearch(prompt, Sampling(count, beams=width), source=source)],
                    [searched(prompt, count, width, source)],
                )
            case ("score", prompt):
                submit(
                    [Scoring(prompt, source)],
                    [[successor(source + prompt[:at], prompt[at]) for at in range(1, len(prompt))]],
                )
            case ("cancel", which) if wanted:
                wanted[which % len(wanted)][0].cancel()
            case ("steps", count):
                for _ in range(count):
                    step()
            case ("restart",):
                scheduler.restart()
    assert not all(step() for _ in range(150 * len(wanted) + 1)), "it never ended"
    assert (pool.in_use, pool.available) == (0, pool.size)
    assert not slots or scheduler.slots.pool.available == slots
    for future, want in wanted:
        if not future.cancelled():
            result = future.result(0)
            result = result[0] if isinstance(result, list) and hasattr(result[0], "tokens") else result
            assert getattr(result, "tokens", result) == want


@pytest.mark.parametrize("slots", [None, 9])
def test_samples_compute_their_prompt_once(slots):
    engine = Engine(Ledger(Capacity(pages=30, slots=slots)))
    group = [Generation([1] * 100, Sampling(1, temperature=1.0), sample) for sample in range(4)]
    group[0].followers = group[1:]
    engine.submit(group[:1])
    assert [each.future.result(10).tokens for each in group] == [expected([1] * 100, 1, sample) for sample in range(4)]
    assert engine.scheduler.counters.computed_tokens == 100 + 3


@pytest.mark.parametrize("forked", [False, True])
@pytest.mark.parametrize(("pages", "slots"), [(200, None), (8, None), (200, 6)], ids=["places", "pages", "slots"])
def test_a_request_of_many_texts_leaves_others_their_turn(pages, slots, forked):
    engine = Engine(Ledger(Capacity(outputs=8, pages=pages, slots=slots)))
    many, few = (
        [Generation(prompt, Sampling(count, temperature=1.0), sample) for sample in range(samples)]
        for prompt, count, samples in (([1, 2], 60, 16), ([3] * 40, 4, 2))
    )
    for group in (many, few):
        group[0].followers = group[1:] * forked
        engine.scheduler.waiting.add(group[:1] if forked else group)
        for _ in range(12):
            engine.step()
    assert [each.future.result(0).tokens for each in few] == [expected([3] * 40, 4, sample) for sample in range(2)]
    assert not any(each.future.done() for each in many)
    assert bool(engine.scheduler.counters.preemptions) == (pages < 200 or bool(slots))
    while engine.step():
        pass
    assert [each.future.result(0).tokens for each in many] == [expected([1, 2], 60, sample) for sample in range(16)]


@pytest.mark.parametrize("grows", [False, True])
def test_a_state_is_reused_only_where_it_was_saved(grows):
    engine = Engine(Ledger(Capacity(pages=60, slots=20), grows=grows))

    def reused(prompt, count=1):
        before = engine.scheduler.counters.reused_tokens
        engine.submit([generation := Generation(prompt, Sampling(count, temperature=1.0))])
        assert generation.future.result(10).tokens == expected(prompt, count, 0)
        return engine.scheduler.counters.reused_tokens - before

    shared = [1] * 75  # it ends within a page
    assert [reused(shared + [ending] * 60) for ending in (2, 3, 4, 2)] == [0, 0, 64, 128]
    assert reused(shared[:50]) == 0
    assert reused([4] * 40, 100) == 0
    assert reused([4] * 40 + expected([4] * 40, 100, 0) + [3]) == 128
    assert reused([4] * 40 + expected([4] * 40, 80, 0)) == 32  # a reply keeps only its latest state


def test_samples_leave_their_prompts_state_and_a_restart_drops_it():
    engine, prompt = Engine(Ledger(Capacity(pages=60, slots=20), grows=False)), [1] * 97
    counters = engine.scheduler.counters
    for restart, reused in ((False, 0), (False, 96), (True, 96)):
        if restart:
            engine.scheduler.restart()
        group = [Generation(prompt, Sampling(40, temperature=1.0), sample) for sample in range(2)]
        group[0].followers = group[1:]
        engine.scheduler.waiting.add(group[:1])
        while engine.step():
            pass
        assert counters.reused_tokens == reused


def test_saved_states_keep_to_their_allowance():
    runner = Ledger(Capacity(pages=1), grows=False)
    runner.slots, runner.slot_bytes = 100, 16 << 20
    engine = Engine(runner)
    for length in range(1, 30):
        engine.submit([generation := Generation([2] * length + [1] * 40, Sampling(1))])
        generation.future.result(10)
    assert 8 <= len(runner.states) <= 12


@pytest.mark.parametrize(
    "stops", [[], [(0, 0), (1, 0)], [(0, 3), (2, 0)], [(0, 0), (2, EMPTY)], [(0, 0), (0, 1), (2, 0)]]
)
def test_no_kernel_gets_a_slot_out_of_range(stops):
    with pytest.raises(ValueError, match="stop"):
        Ledger(Capacity(pages=1, slots=3)).step([Segment([1, 2], 0, 0, [0], None, [Stop(*each) for each in stops])], [])


def test_what_can_never_fit_is_refused():
    with pytest.raises(UwagaError, match=r"needs 65 tokens of cache.*holds 64"):
        Engine(Ledger(Capacity(pages=2))).submit([Generation([1] * 60, Sampling(6))])
    with pytest.raises(UwagaError, match=r"needs 6 recurrent states.*holds 5"):
        Engine(Ledger(Capacity(pages=9, slots=5))).submit([BeamSearch([1], Sampling(6, beams=3))])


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
