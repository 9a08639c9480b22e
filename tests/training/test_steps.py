"""One step: its examples, its rate, its gradient and its update."""

import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from tests.support import error, network, random_ids
from uwaga.config import AttentionConfig, Config, FeedForwardConfig, HeadConfig, ImageConfig, LearnedPositions
from uwaga.ops import Batch
from uwaga.training.learner import Learner
from uwaga.training.objective import Lesson, Objective
from uwaga.training.optimisers import MOMENTUM, QUINTIC, orthogonalised
from uwaga.training.options import checked
from uwaga.training.order import Order, split
from uwaga.training.recipes import Recipe, recipe_for, resumed
from uwaga.training.schedule import rate

CONFIG = Config(50, 32, 512, (AttentionConfig(2, 2, 16),) * 2, FeedForwardConfig(96, bias=True), LearnedPositions())
LABELLER = replace(CONFIG, head=HeadConfig("classify", 64))
RECIPE = Recipe(lr=1e-2, batch_size=4, epochs=1, weight_decay=0.1, pass_tokens=10_000)
ROWS = [random_ids(length, length, 50) for length in (6, 501, 20, 9)]
EXAMPLES = SimpleNamespace(sizes=np.array([len(row) for row in ROWS], np.int32))
ALL = [0, 1, 2, 3]


class NextToken(Objective):
    def lesson(self, examples, picks, seed):
        targets = torch.tensor([token for at in picks for token in ROWS[at][1:]])
        return Lesson(Batch.of([ROWS[at][:-1] for at in picks]), targets, len(targets))

    def loss(self, network, lesson, smoothing=0.0):
        logits = network(lesson.batch).float()
        return functional.cross_entropy(logits, lesson.targets, reduction="sum", label_smoothing=smoothing)


def learner(dtype=torch.float32, recompute=False, **changes):
    return Learner(network(CONFIG), NextToken(), replace(RECIPE, **changes), dtype, recompute)


def slope(learner, picks=ALL, seed=0, between=lambda: None):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return learner.slope(EXAMPLES, picks, seed, between)


def gradient(learner):
    return torch.cat([each.grad.flatten() for each in learner.parameters.values()])


@given(st.integers(1, 40), st.integers(1, 50), st.integers(0, 2**63 - 1))
def test_an_epoch_has_every_example_once_in_an_order_that_needs_no_history(count, batch_size, seed):
    order = Order(count, batch_size, seed)
    steps = [order.picks(step) for step in range(2 * order.epoch_steps)]
    for epoch in (steps[: order.epoch_steps], steps[order.epoch_steps :]):
        assert sorted(at for picks in epoch for at in picks) == list(range(count))
        assert all(len(picks) == batch_size for picks in epoch[:-1])
    assert [Order(count, batch_size, seed).picks(step) for step in range(len(steps))] == steps


def test_epochs_and_seeds_differ():
    orders = [Order(50, 50, seed).picks(step) for seed in (0, 1) for step in (0, 1)]
    assert len({*map(tuple, orders), tuple(range(50))}) == 5


@given(st.lists(st.integers(1, 30), min_size=1), st.integers(1, 60))
def test_lessons_are_bounded(sizes, most):
    picks = list(reversed(range(len(sizes))))
    parts = list(split(picks, np.array(sizes), most))
    assert [at for part in parts for at in part] == picks
    assert all(len(part) == 1 or 0 < sum(sizes[at] for at in part) <= most for part in parts)


@pytest.mark.parametrize("schedule", ["linear", "cosine", "plateau"])
@pytest.mark.parametrize("warmup", [None, 50])
def test_the_rate_warms_up_and_decays(schedule, warmup):
    recipe = replace(RECIPE, schedule=schedule, warmup=warmup)
    rates = [rate(recipe, step, (step - 0.5) / 1000) / recipe.lr for step in range(1, 1001)]
    assert rates[:50] == sorted(rates[:50])
    assert rates[50:] == sorted(rates[50:], reverse=True)
    assert 0 < rates[0] <= 0.02
    assert 0.9 < max(rates) <= 1
    assert 0 < rates[-1] < 0.01


def test_the_papers_recipe():
    recipe = recipe_for(checked(preset="x", data="x", out="x", schedule="paper"), "seq2seq", "scratch", CONFIG, 30)
    assert (recipe.optimizer, recipe.betas, recipe.eps, recipe.smoothing) == ("adamw", (0.9, 0.98), 1e-9, 0.1)
    for step in (1, 100, 4000, 100_000):
        assert rate(recipe, step, 0.5) == pytest.approx(CONFIG.width**-0.5 * min(step**-0.5, step * 4000**-1.5))


def test_options_win_over_defaults_even_when_they_are_zero():
    options = checked(preset="x", data="x", out="x", dropout=0, batch_size=999, clip=0, optimizer="AdamW")
    recipe = recipe_for(options, "seq2seq", "scratch", CONFIG, 300)
    assert (recipe.dropout, recipe.batch_size, recipe.clip, recipe.optimizer) == (0, 999, 0, "adamw")


def test_accumulation_weighs_every_target_alike():
    """R1"""
    whole, parts, lessons = learner(), learner(pass_tokens=30), []
    one, several = slope(whole), slope(parts, between=lambda: lessons.append(None))
    assert len(lessons) == 3
    assert one.terms == several.terms == sum(len(row) - 1 for row in ROWS)
    assert several[:3] == pytest.approx(one[:3], rel=1e-5)
    assert error(gradient(parts), gradient(whole)) < 1e-5


def test_examples_that_are_each_others_negatives_stay_together():
    together, lessons = learner(pass_tokens=30), []
    together.objective.splits = False
    slope(together, between=lambda: lessons.append(None))
    assert len(lessons) == 1


@pytest.mark.parametrize("clip", [0, 0.05])
def test_updates_equal_pytorchs_adamw_on_the_mean_loss(clip):
    ours, theirs = learner(pass_tokens=30, clip=clip, eps=1e-5), network(CONFIG)
    groups = [[each for each in theirs.parameters() if each.ndim == rank] for rank in (1, 2)]
    groups = [{"params": groups[0], "weight_decay": 0}, {"params": groups[1], "weight_decay": 0.1}]
    optimiser = torch.optim.AdamW(groups, RECIPE.lr, RECIPE.betas, 1e-5)
    for step, picks in enumerate(([0, 1, 2], [3], ALL), 1):
        ours.update(found := slope(ours, picks), step, RECIPE.lr)
        theirs.loss([ROWS[at] for at in picks]).backward()
        norm = torch.nn.utils.clip_grad_norm_(theirs.parameters(), clip or math.inf)
        assert found.norm == pytest.approx(float(norm), rel=1e-4)
        optimiser.step()
        optimiser.zero_grad()
    for got, want in zip(ours.network.parameters(), theirs.parameters(), strict=True):
        assert error(got, want) < 1e-4


def by_singular_values(matrix):
    left, values, right = torch.linalg.svd(matrix.double() / matrix.norm(), full_matrices=False)
    for _ in range(5):
        values = QUINTIC[0] * values + QUINTIC[1] * values**3 + QUINTIC[2] * values**5
    return ((left * values) @ right).float()


@pytest.mark.parametrize("shape", [(24, 24), (24, 40), (40, 24), (24, 96), (96, 24)])
def test_newton_schulz_acts_on_the_singular_values(shape):
    matrices = torch.randn(4, *shape, generator=torch.Generator().manual_seed(0))
    matrices[1] *= 1e-6
    matrices[2] *= torch.logspace(0, -4, shape[1])
    matrices[3] = 0
    got = orthogonalised(matrices, torch.float32)
    assert all(error(got[at], by_singular_values(matrices[at])) < 5e-3 for at in range(3))
    assert not got[3].any()
    assert error(orthogonalised(matrices, torch.bfloat16)[0].float(), got[0]) < 0.2


def test_muon_moves_hidden_matrices_and_leaves_the_rest_to_adamw():
    muon, adamw, momenta = learner(optimizer="muon", clip=0), learner(clip=0), {}
    for step in (1, 2):
        adamw.network.load_state_dict(muon.network.state_dict())
        adamw.update(slope(adamw), step, 0.01)
        found, wanted = slope(muon), {name: each.detach() for name, each in adamw.parameters.items()}
        for name, each in muon.parameters.items():
            if ".blocks." in name and each.ndim == 2:
                momenta[name] = MOMENTUM * momenta.get(name, 0) + each.grad / found.terms
                direction = by_singular_values(each.grad / found.terms + MOMENTUM * momenta[name])
                wanted[name] = each.detach() * (1 - 0.01 * 0.1) - 0.01 * 0.2 * max(each.shape) ** 0.5 * direction
        muon.update(found, step, 0.01)
        assert len(momenta) == 8
        assert all(error(each, wanted[name]) < 1e-4 for name, each in muon.parameters.items())


def test_dropout_follows_the_seed_and_is_recomputed_alike():
    plain, recomputed, other = (learner(recompute=recompute, dropout=0.3) for recompute in (False, True, False))
    assert slope(plain).loss == slope(recomputed).loss != slope(other, seed=1).loss
    assert error(gradient(recomputed), gradient(plain)) < 1e-6
    assert plain.score(EXAMPLES, [ALL]) == learner().score(EXAMPLES, [ALL])


def test_bfloat16_arithmetic_keeps_float32_weights_that_move():
    """R6"""
    narrow = learner(torch.bfloat16)
    before = narrow.network.norm.weight.clone()
    found, wide = slope(narrow, [0, 2]), slope(learner(), [0, 2])
    assert found.loss != wide.loss
    assert found[:3] == pytest.approx(wide[:3], rel=0.03)
    narrow.update(found, 1, 1e-5)
    assert {each.dtype for each in (narrow.weights() | narrow.moments()).values()} == {torch.float32}
    assert (narrow.network.norm.weight != before).all()


def test_only_a_new_last_layer_gets_the_higher_rate():
    recipe, new = replace(RECIPE, weight_decay=0, head_boost=10), ["head.weight", "norm.weight"]
    plain, boosted = (
        Learner(network(replace(CONFIG, tied=False)), NextToken(), recipe, torch.float32, new=each)
        for each in ([], new)
    )
    before = {name: each.clone() for name, each in plain.weights().items()}
    for each in (plain, boosted):
        each.update(slope(each), 1, 1e-2)
    assert "weight/network.head.weight" in before
    for name, was in before.items():
        factor = 10 if name == "weight/network.head.weight" else 1
        assert error(boosted.weights()[name] - was, factor * (plain.weights()[name] - was)) < 1e-4


@pytest.mark.parametrize(
    ("start", "given"), [("full", {}), ("full", {"lr": 1e-3}), ("full", {"schedule": "paper"}), ("lora", {})]
)
def test_a_new_heads_rate_follows_its_labels(start, given):
    recipe = recipe_for(checked(model="x", data="x", out="x", **given), "classify", start, LABELLER, 30)
    assert recipe.lr * recipe.head_boost == pytest.approx(8e-3)


@pytest.mark.parametrize("start", ["full", "lora"])
def test_images_of_many_patches_still_come_in_batches(start):
    config = replace(LABELLER, image=ImageConfig((224, 224), (4, 4), 3))
    assert recipe_for(checked(model="x", data="x", out="x"), "classify", start, config, 3136).batch_size == 8


def test_leaving_out_the_rows_that_are_not_scored_changes_nothing():
    batch, found = replace(Batch.of([ROWS[0], ROWS[2]]), outputs=torch.tensor([2, 5, 25])), []
    for narrow in (False, True):
        logits = (each := learner()).network(replace(batch, narrow=narrow))
        logits.square().sum().backward()
        found.append((logits.detach(), gradient(each)))
    assert all(error(got, want) < 1e-5 for got, want in zip(*found, strict=True))


def test_a_resumed_run_keeps_its_own_defaults():
    options = checked(model="x", data="x", out="x", clip=2)
    today = recipe_for(options, "classify", "full", LABELLER, 30)
    recipe = resumed(today, options, {"lr": 7e-5, "clip": 3.0})
    assert today.head_boost > 1
    assert (recipe.lr, recipe.clip, recipe.head_boost) == (7e-5, 2, 1)
