"""The Triton kernels against the PyTorch forms: on a GPU where there is one, and otherwise in Triton's interpreter."""

import math
import os
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

pytest.importorskip("triton")

from tests.adapted import adapt, base, saved
from tests.ops.test_choosing import DRAWS, SIZE
from tests.runners import needs_gpu, started
from tests.support import encoder_decoder, error, perturb, reference
from uwaga import ops
from uwaga.config import ExpertsConfig, FeedForwardConfig
from uwaga.model.adapters import opened
from uwaga.nn.experts import Experts
from uwaga.ops import Batch, Buckets, KeyValues, Recurrent, Segment, eager
from uwaga.ops.batch import EMPTY, PAGE, Passage, Stop
from uwaga.ops.cuda import attention, choosing, dense, experts, recurrences, tables
from uwaga.ops.cuda.runner import CudaRunner
from uwaga.ops.forms import ACTIVATIONS
from uwaga.ops.runner import Capacity, Draw

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TOLERANCES = {torch.float32: 2e-5, torch.bfloat16: 2**-7}  # the second is two roundings of the largest value
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the interpreter computes masked lanes too


@pytest.fixture(params=[torch.float32, pytest.param(torch.bfloat16, marks=needs_gpu)], ids=str)
def dtype(request):
    """The interpreter has no arithmetic in bfloat16."""
    torch.manual_seed(0)
    return request.param


def drawn(dtype, *shape):
    """Float32 numbers that `dtype` holds exactly."""
    return torch.randn(shape).to(dtype).float()


def moved(value, dtype):
    """As a kernel gets it. Rows are strided, as those of one part of a fused projection are."""
    if not isinstance(value, torch.Tensor):
        return value
    return torch.stack([value, value], 1).to(DEVICE, dtype)[:, 1]


def close(got, want, dtype):
    return error(got.float().cpu(), want) < TOLERANCES[dtype]


def step_of(described, tile, cache):
    return tables.Step({name: torch.from_numpy(each).to(DEVICE) for name, each in described.items()}, tile, cache)


def pool_of(state, pages, dtype):
    """Full of NaN, which no result may show."""
    return torch.full((pages, 2, PAGE, state.heads, state.size), torch.nan).to(dtype).transpose(0, 1)


ATTENTIONS = {  # heads, heads of keys, size, causal, window, positions
    "grouped, rotary": (6, 2, 12, True, None, "rotary"),
    "window, alibi": (2, 1, 15, True, 20, "alibi"),
    "buckets": (2, 2, 16, True, None, "buckets"),
    "both ways, buckets": (2, 1, 8, False, None, "buckets"),
    "both ways, window, rotary": (1, 1, 20, False, 3, "rotary"),
}
REAL_HEADS = {
    "128": (32, 8, 128, True, None, "rotary"),
    "256": (2, 1, 256, True, None, None),
    "71 to one": (71, 1, 64, True, None, "alibi"),
}


@pytest.mark.parametrize("case", [*ATTENTIONS, *(pytest.param(name, marks=needs_gpu) for name in REAL_HEADS)])
def test_attention(case, dtype, monkeypatch):
    heads, kv_heads, size, causal, window, scheme = (ATTENTIONS | REAL_HEADS)[case]
    monkeypatch.setattr(attention, "MOST_SHARES", attention.MOST_SHARES if DEVICE == "cuda" else 4)
    state, table, by_offset = KeyValues(kv_heads, size), drawn(dtype, 5, heads), (0, 1, 1, 2, 3, 3, 4)
    slopes = tuple(0.5**head for head in range(heads)) if scheme == "alibi" else None
    theirs, ours = (
        Buckets(each, by_offset) if scheme == "buckets" else slopes for each in (table, table.to(DEVICE, dtype))
    )
    pool, steps = pool_of(state, 6, torch.float32), [[Segment([0] * 7, 0), Segment([0], 0)]]
    pool[:, [4, 0, 3]] = drawn(dtype, 2, 3, PAGE, kv_heads, size)
    if causal:  # the first goes on from a prefix, over the end of a page
        steps = [[Segment([0] * 6, 0, 93, [4, 0, 3, 1]), Segment([0] * 2, 0, 0, [5])]]
        steps.append([Segment([0], 0, 99, [4, 0, 3, 1]), Segment([0], 0, 2, [5])])
    caches = [{state: each} if causal else {} for each in (pool, pool.to(DEVICE, dtype, copy=True))]
    for segments in steps:
        batch = Batch.pack(segments, cache=caches[0])
        rows, tile = len(batch.tokens), 1 if len(segments[0].tokens) == 1 or heads > 32 else 4
        q, k, v = given = [drawn(dtype, rows, each, size) for each in (heads, kv_heads, kv_heads)]
        turn = None
        if scheme == "rotary":
            turn = ops.sinusoids(batch.positions, torch.rand(size // 2), 1.0, False)
            q, k, turn = ops.rotate(q, turn).to(dtype).float(), ops.rotate(k, turn).to(dtype).float(), turn.to(DEVICE)
        want = ops.attend(q, k, v, batch, state, 0.3, causal, window, theirs)
        step = step_of(tables.page_tables(segments, rows, tile, causal), tile, caches[1])
        got = attention.attend(*(moved(x, dtype) for x in given), step, state, 0.3, causal, window, ours, turn)
        assert close(got, want, dtype)


@pytest.mark.parametrize("rows", [1, 2])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_a_product_with_its_neighbours(activation, rows, dtype):
    gated, centre = activation in ("silu", "gelu_tanh"), activation in ("gelu", "gelu_tanh")
    x, residual, gain, shift = (drawn(dtype, *shape) for shape in ((rows, 1100), (rows, 5), (1100,), (1100,)))
    weight, bias = drawn(dtype, 5 * (1 + gated), 1100) / 32, drawn(dtype, 5 * (1 + gated))
    norm = {"gain": gain, "shift": shift if centre else None, "eps": 0.1, "centre": centre}
    want = ops.activate(ops.linear(ops.norm(x, **norm), weight, bias), activation, gated) * 0.5 + residual
    norm = {name: each.to(DEVICE, dtype) if torch.is_tensor(each) else each for name, each in norm.items()}
    after = {"activation": activation, "gated": gated, "factor": 0.5, "residual": moved(residual, dtype)}
    got = dense.linear(moved(x, dtype), weight.to(DEVICE, dtype), bias.to(DEVICE, dtype), norm, **after)
    assert close(got, want, dtype)


RECURRENCES = {  # the depth of the state, the widths of the inputs, and the shapes of the weights
    "convolve": (4, [40], [(40, 1, 5), (40,)]),
    "blend": (1, [40], [(3, 1, 40)]),
    "scan": (5, [40, 40, 5, 5, 40], [(40, 5), (40,)]),
    "average": (3, [40, 40], [(40,), (40,)]),
}


@pytest.mark.parametrize("name", RECURRENCES)
def test_recurrences_read_and_leave_their_slots(name, dtype):
    depth, widths, shapes = RECURRENCES[name]
    state, weights = Recurrent(depth, 40), [drawn(dtype, *shape) for shape in shapes]
    slots = torch.rand(6, depth, 40)
    slots[EMPTY] = 0
    ours = slots.to(DEVICE, copy=True)
    courses = [(0, EMPTY), (2, 0), (7, 1)], [(9, 2), (11, 2)], [(4, 3), (5, 4)]  # new, in place, and forked
    segments = [
        Segment([0] * (each[-1][0] - each[0][0]), 0, each[0][0], stops=[*map(Stop._make, each)]) for each in courses
    ]
    inputs = [3 * drawn(dtype, 10, width).to(dtype) for width in widths]
    want = getattr(ops, name)(*(x.float() for x in inputs), *weights, Batch.pack(segments, cache={state: slots}), state)
    step = step_of(tables.slot_tables(segments, 10, 5), 1, {state: ours})
    given = [*(moved(x, dtype) for x in inputs), *(each.to(DEVICE, dtype) for each in weights)]
    assert close(getattr(recurrences, name)(*given, step, state), want, dtype)
    assert close(ours, slots, torch.float32)


@pytest.mark.parametrize("rows", [1, 21, pytest.param(300, marks=needs_gpu)])
def test_experts(rows, dtype):
    config = ExpertsConfig(3, 2, range(1), renormalised=True, balance=0)
    layer = perturb(Experts(70, FeedForwardConfig(36, "silu", gated=True), config)).to(dtype).float()
    x, scores = drawn(dtype, rows, 70), drawn(torch.float32, rows, 3) + torch.tensor([3, -9, 0])  # one gets no rows
    with torch.no_grad():
        want, weights = ops.dispatch(x, scores, layer.experts, 2, True), list(layer.experts.parameters())
        torch.nn.utils.vector_to_parameters(torch.nn.utils.parameters_to_vector(weights).to(DEVICE, dtype), weights)
        got = experts.dispatch(moved(x, dtype), scores.to(DEVICE), layer.experts, 2, True)
    assert error(got.float().cpu(), want) < 2 * TOLERANCES[dtype]  # two products


@pytest.mark.parametrize("ties", [False, True])
@settings(max_examples=150 if DEVICE == "cuda" else 15, phases=[Phase.generate])
@given(draws=st.lists(DRAWS, min_size=1, max_size=6), seed=st.integers(0, 99))
def test_draws_equal_their_specification(ties, draws, seed):
    logits = 3 * torch.randn(len(draws), SIZE, generator=torch.Generator().manual_seed(seed))
    logits = 0.7 * logits.round() + 0.123 if ties else logits  # no bias or penalty makes further ties
    for choice, row, draw in zip(choosing.choose(logits.to(DEVICE), draws), logits, draws, strict=True):
        want = eager.choose(row, draw)
        assert choice[:2] == pytest.approx(want[:2], abs=1e-5)
        assert list(choice.ranking) == pytest.approx(list(want.ranking), abs=1e-5)


def test_a_long_row_has_its_first_best_token_and_only_broken_rows_fail():
    logits = torch.randn(5, 2 * choosing.BLOCK + 9, generator=torch.Generator().manual_seed(0))
    logits[0, [choosing.BLOCK + 5, 2 * choosing.BLOCK + 1, 2 * choosing.BLOCK + 5]] = 9
    logits[1, -1], logits[2, 0], logits[3, 7], logits[4] = torch.nan, torch.inf, -torch.inf, torch.nan
    draws = [Draw(), Draw(), Draw(ranked=2), Draw(forced=3), Draw(1.0, 5, 0.5)]
    good, *broken = choosing.choose(logits.to(DEVICE), draws)
    assert good[:2] == pytest.approx(eager.choose(logits[0], Draw())[:2], abs=1e-5)
    assert all(math.isnan(choice.logprob) for choice in broken)


def runners(folder, adapter=None):
    capacity = Capacity(pages=8, slots=4)
    ways = (CudaRunner, DEVICE), (eager.EagerRunner, "cpu")
    return [started(opened(folder, None, adapter), *way, "float32", capacity).engine.runner for way in ways]


NARROW = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1}
GENERATORS = {
    "qwen3": NARROW | {"num_key_value_heads": 1, "head_dim": 8},
    "jamba": NARROW | {"num_hidden_layers": 2, "attn_layer_period": 2, "attn_layer_offset": 1},
    "rwkv": {"hidden_size": 16, "intermediate_size": 16},
    "t5": {"d_model": 16, "num_heads": 1, "num_layers": 1, "num_decoder_layers": 1},
}


@pytest.mark.parametrize("family", GENERATORS)
def test_steps_with_adapters_padding_copied_pages_and_replays_equal_the_forms(family, tmp_path):
    folder = saved((encoder_decoder if family == "t5" else reference)(family, **GENERATORS[family]), tmp_path / "base")
    adapt(folder, tmp_path / "adapter", size=0.2)
    sources = [Segment([4, 5], 0, 0, [6], adapter=1), Segment([9], 0, 0, [7])] if family == "t5" else []
    first, second = sources or (None, None)
    prompts = [
        Segment([7, 8], 1, 0, [0], first, [Stop(0, EMPTY), Stop(2, 0)], adapter=1),
        Segment([3], 1, 0, [1], second, [Stop(0, EMPTY), Stop(1, 1)]),
    ]
    later = [
        Segment([5], 1, 1, [0], second, [Stop(1, 1), Stop(2, 1)]),
        Segment([6], 1, 2, [3], first, [Stop(2, 0), Stop(3, 2)], adapter=1),
    ]
    last = [  # a replay, with the rows in the other order
        Segment([2], 1, 3, [3], first, [Stop(3, 2), Stop(4, 2)], adapter=1),
        Segment([1], 1, 2, [0], second, [Stop(2, 1), Stop(3, 3)]),
    ]
    results = []
    for runner in runners(folder, {"other": tmp_path / "adapter"}):
        runner.step(prompts, [Draw()] * 2, sources)
        logits = runner.logits(slice(2))
        for source, target in [*pairwise((0, 2, 3)), (1, 0)]:  # their order matters
            runner.copy_page(source, target, PAGE)
        for segments in (later, last):
            runner.step(segments, [Draw()] * 2)
            logits = torch.cat([logits, runner.logits(slice(2))])
        results.append(logits)
    assert error(*results) < 1e-4


@pytest.mark.parametrize("family", ["bert", "vit"])
def test_encoders_equal_the_forms(family, tmp_path):
    passages, sizes = [Passage([5, 6], [0, 1]), Passage([7])], NARROW
    if family == "vit":
        passages, sizes = [Passage((), pixels=torch.randn(3, 4, 8).numpy())], NARROW | {"image_size": [4, 8]}
    ours, theirs = runners(saved(base(family, **sizes), tmp_path))
    for output in ("head", "hidden"):
        assert error(*(torch.from_numpy(each.read(passages, output)[0]) for each in (ours, theirs))) < 1e-4


def test_every_kernel_compiles_for_hopper_within_the_shared_memory_of_smaller_gpus(tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command, root = [sys.executable, "-m", "tests.ops.compiling"], Path(__file__).parents[2]
    done = subprocess.run(command, env=environment, cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    names, shared = zip(*map(str.split, done.stdout.splitlines()), strict=True)
    kernels = "_finish _norm _one_row _place _mix _join _slide _scan _average _grouped _survey"
    assert set(names) == set(kernels.split())
    assert max(map(int, shared)) <= 99 << 10
