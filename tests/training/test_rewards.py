"""The tasks ppo and grpo."""

import json
import math
import shutil
from collections import Counter
from functools import partial
from itertools import cycle

import numpy as np
import pytest
import torch

import uwaga
from tests.support import (
    ENGLISH,
    GERMAN,
    edit_json,
    encoder,
    encoder_decoder,
    marian_folder,
    reference,
    save_with_tokenizer,
)
from tests.test_cli import run
from tests.training import lessons
from tests.training.aligning import aligned, letters, model_folder, pairs, turns
from tests.training.runs import TEXTS, after_update, interrupted, records, same_weights
from uwaga import UwagaError
from uwaga.training.explorer import Explorer
from uwaga.training.hardware import Hardware
from uwaga.training.objectives.ppo import estimated_advantages
from uwaga.training.objectives.rewarded import Replies, Reply, clipped_loss
from uwaga.training.preparing import prepare


@pytest.fixture
def named(tmp_path_factory):
    return partial(model_folder, tmp_path_factory)


def samples(folder):
    return [json.loads(line) for line in (folder / "replies.jsonl").read_text().splitlines()]


def begun(model, folder, task, **terms):
    """A task, its network, and two replies that lack their marks."""
    terms = {"reward": letters, "max_tokens": 6, **terms}
    ready = prepare(model=model, task=task, data=pairs(9), terms=terms, folder=folder)
    ready.objective.begin(network := lessons.built(ready.source))
    rows = [([7, 8], [9, 10], 3.0, [-5.0, -6.0]), ([7, 8], [11], 1.0, [-7.0])]
    replies = [Reply(None, np.int32(p), np.int32(ids), "", reward, torch.tensor(own)) for p, ids, reward, own in rows]
    return ready.objective, network, Replies(replies)


def logprobs_of(network, replies):
    """From whole logits."""
    texts = [(torch.tensor([*each.prompt, *each.tokens]).long(), len(each.tokens)) for each in replies]
    return torch.cat([network(ids[:-1]).log_softmax(-1).gather(1, ids[1:, None])[-count:, 0] for ids, count in texts])


def test_advantages_equal_their_definition():
    assert estimated_advantages([0, 0, 1], [0.5, 0.25, 0.75], trace=0.5) == [0.0625, 0.625, 0.25]
    rewards, values = np.random.default_rng(0).normal(size=(2, 9))
    errors = rewards + np.append(values[1:], 0) - values
    want = [sum(0.95**later * error for later, error in enumerate(errors[at:])) for at in range(9)]
    assert estimated_advantages(rewards.tolist(), values.tolist()) == pytest.approx(want)


def test_the_clipped_loss_stops_only_moves_that_gain():
    ratios = torch.tensor([1.5, 1.5, 0.5, 0.5, 1.1], requires_grad=True)
    losses = clipped_loss(ratios, torch.tensor([2.0, -2.0, 2.0, -2.0, 1.0]))
    assert losses.tolist() == pytest.approx([-2.4, 3.0, -1.0, 1.6, -1.1])
    assert torch.autograd.grad(losses.sum(), ratios)[0].tolist() == [0, 2, -2, 0, -1]


def test_ppo_charges_each_token_for_its_divergence(tiny_folder, tmp_path):
    """The penalties are -1, 0 and +1, so the replies earn 2 and 2 + 2 = 4 with the second's reward of 3."""
    task, network, replies = begun(tiny_folder, tmp_path, "ppo", kl=0.5)
    replies[1].reward = 3.0
    for reply, referred, values in zip(replies, ([-7.0, -6.0], [-5.0]), ([0.5, 0.25], [1.0]), strict=True):
        reply.marks = {"reference": torch.tensor(referred), "values": torch.tensor(values)}
    task.appraise(replies, 0)
    unit = 1 / (math.sqrt(2) + 1e-4)  # the rewards, less the mean of 3, are -1, 0 and 1 of these
    advantages = torch.tensor([-unit + 0.25 - 0.5 + 0.95 * -0.25, -0.25, unit - 1.0])
    returns, whitened = (
        advantages + torch.tensor([0.5, 0.25, 1.0]),
        (advantages - advantages.mean()) / (advantages.std() + 1e-4),
    )
    lesson = task.lesson(replies, [0, 1], 0)
    assert lesson.marks["returns"].tolist() == pytest.approx(returns.tolist(), abs=1e-6)
    ratios = (logprobs_of(network, replies) - torch.tensor([-5.0, -6.0, -7.0])).exp()
    want = clipped_loss(ratios, whitened).sum() + 0.1 * returns.square().sum()  # the value head starts at zero
    assert task.loss(network, lesson).item() == pytest.approx(want.item(), abs=1e-4)


def test_a_lone_reply_keeps_its_penalties_as_they_are(tiny_folder, tmp_path):
    task, _, (_, reply) = begun(tiny_folder, tmp_path, "ppo", kl=0.5)
    reply.tokens, reply.sampled = np.int32([9, 10]), torch.tensor([-5.0, -6.0])
    reply.marks = {"reference": torch.tensor([-7.0, -4.0]), "values": torch.zeros(2)}
    task.appraise(Replies([reply]), 0)
    assert reply.marks["returns"].tolist() == pytest.approx([-1 + 0.95, 1])


def test_the_loss_of_grpo(tiny_folder, tmp_path):
    task, network, replies = begun(tiny_folder, tmp_path, "grpo", kl=0.5, samples=2)
    for reply in replies:
        reply.marks["reference"] = reply.sampled + 1
    task.appraise(replies, 0)
    own, sampled = logprobs_of(network, replies), torch.tensor([-5.0, -6.0, -7.0])
    odds = (sampled + 1 - own).exp()
    want = clipped_loss((own - sampled).exp(), torch.tensor([1, 1, -1]) / (math.sqrt(2) + 1e-4)) + 0.5 * (
        odds - odds.log() - 1
    )
    assert task.loss(network, task.lesson(replies, [0, 1], 0)).item() == pytest.approx(want.sum().item(), abs=1e-4)


@pytest.mark.parametrize(
    ("task", "name", "lora", "lr"),
    [
        ("ppo", "gpt2", None, 0.005),
        ("ppo", "t5", None, 0.02),
        ("ppo", "mamba", None, 0.02),
        ("grpo", "llama", 8, 0.02),
        ("grpo", "t5", None, 0.02),
        ("grpo", "mamba", None, 0.05),
    ],
)
def test_a_known_reward_is_learned_from_what_the_engine_draws(named, tmp_path, task, name, lora, lr):
    """A ratio of 1 at every step shows that the engine has each update, and has kept no page from before it."""
    length = 32 if name == "llama" else 3
    rows = [{"text": row["prompt"].rjust(length)[-length:] + ":"} for row in pairs(40)]
    options = {"data": rows[:24], "eval": rows[24:], "batch_size": 8, "samples": 8, "max_tokens": 3, "steps": 10}
    result = aligned(named(name), tmp_path, task, lora=lora, lr=lr, **options)
    steps = records(tmp_path, "reward")
    assert result["eval_reward"] > 3 * steps[0]["reward"] > 0
    assert max(each["first_ratio_error"] for each in steps) < 1e-4
    assert abs(steps[0]["kl"]) < 1e-4 < 1 < result["eval_kl"]
    assert result["eval_loss"] == pytest.approx(0.05 * result["eval_kl"] * (task == "ppo") - result["eval_reward"])


@pytest.mark.parametrize("task", ["ppo", "grpo"])
def test_in_bfloat16_the_engine_and_the_trainer_nearly_agree(named, tmp_path, task, monkeypatch):
    monkeypatch.setattr(Hardware, "arithmetic", lambda *_: torch.bfloat16)
    aligned(named("llama"), tmp_path, task, steps=2, eval=pairs(2))
    assert 1e-4 < max(each["first_ratio_error"] for each in records(tmp_path, "reward")) < 0.2  # within the clip


@pytest.mark.parametrize("task", ["ppo", "grpo"])
def test_the_distribution_that_is_scored_is_the_one_drawn_from(folder, tmp_path, task):
    """P4"""
    edit_json(folder / "generation_config.json", do_sample=True, top_k=2, min_new_tokens=5, repetition_penalty=2.0)
    seen, rows = Counter(), [{"text": "The ferry"}]
    options = {"data": rows, "eval": rows, "temperature": 0.3, "samples": 600, "max_tokens": 1, "steps": 1, "lr": 1e-9}
    aligned(folder, tmp_path / "out", task, reward=lambda prompt, reply: seen.update([reply]) or len(reply), **options)
    (record,), model = records(tmp_path / "out", "reward"), uwaga.load(folder)
    assert record["first_ratio_error"] < 1e-4
    assert abs(record["kl"]) < 1e-4
    want = Counter()
    for token, share in enumerate((model.logits("The ferry")[-1] / 0.3).softmax(0).tolist()):
        want[model.tokenizer.decode([token]).rstrip("\ufffd")] += share
    assert len(seen) > 10
    for text, share in want.most_common(3):
        assert abs(seen[text] / 601 - share) < 4 * math.sqrt(share * (1 - share) / 601)


@pytest.mark.parametrize("name", ["rwkv", "jamba", "bart", "marian"])
def test_the_engine_and_the_trainer_agree_with_an_adapter_and_a_temperature(tmp_path, name):
    if name == "marian":
        marian_folder(base := tmp_path / "base", ENGLISH, GERMAN)
    else:
        save_with_tokenizer((encoder_decoder if name == "bart" else reference)(name), base := tmp_path / "base")
    aligned(
        base, tmp_path / "out", "ppo", temperature=0.7, lora=4, steps=2, recompute=True, max_length=8, eval=pairs(2)
    )
    assert max(each["first_ratio_error"] for each in records(tmp_path / "out", "reward")) < 1e-4


@pytest.mark.parametrize(("falls", "best"), [((0, 0.5, 0.9), 3), ((0, 0.9, 1.1), 2), ((0, 1.1, 1.2), 1)])
def test_a_later_model_is_kept_unless_it_is_worse_than_any_by_more_than_chance(
    tiny_folder, tmp_path, monkeypatch, falls, best
):
    """Rewards of 0 and 1 on eight prompts have a deviation of 1/2, so two standard errors of a difference are 1/2."""
    score, scripted, rewards = Explorer.score, iter(falls), cycle([0, 1])
    monkeypatch.setattr(Explorer, "score", lambda *given: score(*given)._replace(loss=next(scripted) / 2))
    options = {"steps": 3, "eval_every": 1, "eval": pairs(8), "samples": 2, "max_tokens": 1}
    assert (
        aligned(tiny_folder, tmp_path, "grpo", reward=lambda prompt, reply: next(rewards), **options)["best_step"]
        == best
    )


def test_a_heavier_penalty_keeps_the_model_closer(named, tmp_path):
    light, heavy = (
        aligned(named("gpt2"), tmp_path / str(kl), "ppo", kl=kl, batch_size=24, steps=10) for kl in (0.001, 3.0)
    )
    assert heavy["eval_kl"] < light["eval_kl"] / 2


def test_lora_shares_its_base_with_the_reference_and_samples_share_their_prompt(named, tmp_path, monkeypatch):
    found = []
    after_update(
        monkeypatch,
        lambda learner, step: found.append((learner, learner.rollouts.engine.scheduler.counters.computed_tokens)),
    )
    rows = [{"text": "a" * 99}]
    aligned(named("llama"), tmp_path, "grpo", lora=4, data=rows, eval=rows, steps=1, max_tokens=2)
    ((learner, computed),) = found
    own = dict(learner.objective.reference.named_parameters())
    copied = {name for name, each in learner.network.named_parameters() if each.data_ptr() != own[name].data_ptr()}
    assert copied == {name for name in own if ".lora." in name} != set()
    assert computed <= 100 + 7 + 8  # the prompt once, its last token for each other sample, and one token of each


@pytest.mark.parametrize("name", ["llama", "t5"])
def test_pretraining_text_is_learned_beside_the_reward(named, tmp_path, name):
    base = shutil.copytree(named(name), tmp_path / "base")
    edit_json(
        base / "tokenizer_config.json",
        mask_token="<mask>",
        added_tokens_decoder={"264": {"content": "<mask>", "special": True}},
    )
    ready = prepare(model=base, task="denoise" if name == "t5" else "causal", data=TEXTS, folder=tmp_path / "corpus")
    lesson, losses = lessons.everything(ready, seed=0), []
    for out, options in {"plain": {}, "mixed": {"pretrain": TEXTS, "pretrain_weight": 5}}.items():
        aligned(base, tmp_path / out, "ppo", **options)
        losses.append(ready.objective.loss(uwaga.load(tmp_path / out).network, lesson).item() / lesson.count)
    assert losses[1] < losses[0] - 0.3


@pytest.mark.parametrize(("task", "options"), [("ppo", {"reuse": 2, "pretrain": TEXTS}), ("grpo", {"lora": 4})])
def test_a_resumed_run_equals_an_unbroken_one(named, tmp_path, task, options):
    """With ppo, the signal comes between two updates of one step."""
    whole = aligned(named("llama"), tmp_path / "whole", task, **options)
    interrupted(named("llama"), tmp_path / "parts", 2, aligned, task=task, **options)
    with pytest.raises(UwagaError, match="began with another --reward"):
        aligned(named("llama"), tmp_path / "parts", task, resume=True, reward=lambda prompt, reply: 0, **options)
    assert aligned(named("llama"), tmp_path / "parts", task, resume=True, **options) | {"seconds": 0} == whole | {
        "seconds": 0
    }
    assert same_weights(tmp_path / "whole", tmp_path / "parts")
    assert samples(tmp_path / "whole") == samples(tmp_path / "parts")


def test_a_reward_model_or_a_label_gives_the_score_of_classify(named, tmp_path):
    aligned(named("llama"), scorer := tmp_path / "scorer", "reward", steps=1)
    labelled = encoder("bert", "ForSequenceClassification", id2label={0: "BAD", 1: "GOOD"})
    classifier = save_with_tokenizer(labelled, tmp_path / "classifier")
    chats = [{"messages": turns("Hello", "Hi", row["prompt"], "unused"), "source": "forum"} for row in pairs(8)]
    aligned(named("llama"), tmp_path / "a", "ppo", reward=scorer, data=chats, eval=chats, steps=1)
    (sample,) = samples(tmp_path / "a")
    assert [each["role"] for each in sample["prompt"]] == ["user", "assistant", "user"]
    assert sample["reward"] == uwaga.load(scorer).classify([*sample["prompt"], turns("", sample["reply"])[1]])[0].score
    aligned(named("gpt2"), tmp_path / "b", "grpo", reward=f"{classifier}:good", steps=1)
    (sample,) = samples(tmp_path / "b")
    assert uwaga.Label("GOOD", sample["reward"]) in uwaga.load(classifier).classify(sample["prompt"] + sample["reply"])
    for reward, message in ((classifier, "say which of its labels"), (f"{classifier}:nice", "'nice' is not one of")):
        with pytest.raises(UwagaError, match=message):
            aligned(named("gpt2"), tmp_path / "c", "ppo", reward=reward)


def test_the_command_with_a_function_that_checks_answers(tiny_folder, tmp_path):
    (code := tmp_path / "check.py").write_text(
        "def right(prompt, reply, answer):\n    return int(answer) + (prompt == f'Say {answer}')"
    )
    (data := tmp_path / "sums.csv").write_text("question,solution\n" + "".join(f"Say {at},{at}\n" for at in range(9)))
    flags = ["--reward", f"{code}:right", "--max-tokens", 3, "--samples", 2, "--steps", 2, "--out", tmp_path / "out"]
    status, out, err = run("train", "--model", tiny_folder, "--task", "grpo", "--data", data, *flags, "--json")
    assert status == 0, err
    assert json.loads(out).keys() >= {"eval_reward", "eval_kl", "eval_length"}
    first, second = samples(tmp_path / "out")
    assert (first["step"], second["step"], first["reward"]) == (1, 2, int(first["prompt"][-1]) + 1)
    assert f"{first['prompt']!r} -> {first['reply']!r}" in err
    assert ", reward " in err.splitlines()[-1]


def test_prompts_may_be_lines_of_text_and_no_penalty_needs_no_reference(tiny_folder, tmp_path, monkeypatch):
    (data := tmp_path / "prompts.txt").write_text("Who?\n\nWhere?\nWhen?\n")
    after_update(monkeypatch, lambda learner, step: found.append(hasattr(learner.objective, "reference")))
    found = []
    result = aligned(tiny_folder, tmp_path / "out", "grpo", data=data, eval=None, kl=0, steps=1)
    assert found == [False]
    assert "eval_kl" not in result
    assert samples(tmp_path / "out")[0]["prompt"] in ("Who?", "Where?", "When?")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reward": None}, "ppo needs --reward"),
        ({"reward": 3}, "--reward takes a name"),
        ({"reward": "missing.py:f"}, "the file missing.py, which does not exist"),
        ({"reward": f"{lessons.__file__}:nothing"}, "with one of that file's functions; it has"),
        ({"reward": lambda reply: 0}, r"must take \(prompt, reply\)"),
        ({"reward": lambda prompt, reply, answer: 0}, "--column answer=NAME"),
        ({"reward": lambda prompt, reply: math.nan}, "must be a finite number, not nan"),
        ({"reward": lambda prompt, reply: None}, "must be a finite number, not None"),
        ({"reward": lambda prompt, reply: 1 / 0}, r"raised ZeroDivisionError: .*test_rewards.py, line"),
        ({"reward": "self"}, "this model does not score texts"),
        ({"max_tokens": 200}, "the model's context is 200"),
        ({"temperature": 0}, "--temperature must be a number from 0.01"),
        ({"batch_size": 1}, "needs 2 replies a step"),
        ({"smoothing": 0.1}, "--smoothing must be 0"),
        ({"task": "grpo", "samples": 1}, "--samples must be at least 2"),
        ({"task": "grpo", "pretrain": TEXTS}, "--pretrain applies only with --task ppo"),
    ],
)
def test_mistakes(tiny_folder, tmp_path, options, message):
    given = {"task": "ppo", **options} | ({"reward": tiny_folder} if options.get("reward") == "self" else {})
    with pytest.raises(UwagaError, match=message):
        aligned(tiny_folder, tmp_path / "out", **given)
