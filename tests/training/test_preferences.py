"""The tasks reward and dpo."""

import csv
import json
import math
import os
from functools import partial
from unittest.mock import patch

import datasets
import peft
import pytest
import torch
import transformers
import trl

import uwaga
from tests.support import TEMPLATE, edit_json, perturb, reference, save_with_tokenizer
from tests.training import lessons
from tests.training.aligning import END, aligned, model_folder, pairs, turns
from tests.training.runs import interrupted, records, same_weights
from uwaga import UwagaError
from uwaga.ops.cpu.training import tuned
from uwaga.training.preparing import prepare

PAIRS = pairs(5, seed=2)
CHATS = [
    {
        "prompt": turns("Hello", "Hi", row["prompt"]),
        **{side: [{"role": "assistant", "content": row[side]}] for side in ("chosen", "rejected")},
    }
    for row in PAIRS
]


@pytest.fixture
def named(tmp_path_factory):
    return partial(model_folder, tmp_path_factory)


def prepared(model, folder, task, data, **options):
    return prepare(model=model, task=task, data=data, eval_data=data, folder=folder / "corpus", **options)


def their_loss(kind, model, folder, rows, **given):
    """Of all the rows as one batch."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, pad_token="<s>")
    config = getattr(trl, f"{kind}Config")(str(folder / "trl"), use_cpu=True, bf16=False, report_to="none")
    with patch.dict(os.environ, CI="true"):  # or it would send usage statistics
        trainer = getattr(trl, f"{kind}Trainer")(
            model, args=config, train_dataset=datasets.Dataset.from_list(rows), processing_class=tokenizer, **given
        )
    return trainer.compute_loss(trainer.model, trainer.data_collator(list(trainer.train_dataset))).item()


@pytest.mark.parametrize("rows", [PAIRS, CHATS], ids=["text", "messages"])
def test_the_loss_of_dpo_equals_trl(folder, tmp_path, rows):
    """Our reply stops at its end token, as the model does, so the template here has nothing after that."""
    template = TEMPLATE.replace("<|im_end|>\n", "<|im_end|>") if rows is CHATS else None
    edit_json(folder / "tokenizer_config.json", chat_template=template)
    ready = prepared(folder, tmp_path, "dpo", rows)
    ready.objective.begin(lessons.built(ready.source))
    policy = reference(seed=1)
    network = uwaga.load(save_with_tokenizer(policy, tmp_path / "policy")).network
    with tuned(1):
        ours = ready.objective.loss(network, lessons.everything(ready)).item() / len(rows)
    assert abs(ours - math.log(2)) > 0.01
    assert ours == pytest.approx(their_loss("DPO", policy, folder, rows, ref_model=reference()), abs=1e-5)


def test_the_loss_of_a_reward_model_equals_trl(folder, tmp_path):
    ready = prepared(folder, tmp_path, "reward", CHATS)
    saved = lessons.saved(tmp_path / "saved", ready.source, network := perturb(lessons.built(ready.source)))
    ours = ready.objective.loss(network, lessons.everything(ready)).item() / len(CHATS)
    theirs = transformers.AutoModelForSequenceClassification.from_pretrained(saved)
    assert abs(ours - math.log(2)) > 0.01
    assert ours == pytest.approx(their_loss("Reward", theirs, saved, CHATS), abs=1e-5)


@pytest.mark.parametrize(
    ("name", "lora"), [("llama", 4), ("gpt2", None), ("t5", None), ("t5", 4), ("bert", None), ("mamba", None)]
)
def test_a_reward_model_learns_and_scores_as_it_was_trained(named, tmp_path, name, lora):
    result = aligned(named(name), tmp_path, "reward", lora=lora, steps=16)
    assert result["eval_accuracy"] > 90
    model, held = (
        uwaga.load(tmp_path),
        [(row["prompt"], row[side]) for row in pairs(16, 1) for side in ("chosen", "rejected")],
    )
    scores = torch.tensor([label.score for (label,) in model.classify(held)])
    assert -torch.nn.functional.logsigmoid(scores[::2] - scores[1::2]).mean() == pytest.approx(
        result["eval_loss"], abs=1e-4
    )
    assert model.rerank(held[0][0], [held[1][1], held[0][1]])[0] == uwaga.Ranked(1, pytest.approx(scores[0].item()))
    if name != "mamba":  # transformers has no such class for it
        kind = peft.AutoPeftModelForSequenceClassification if lora else transformers.AutoModelForSequenceClassification
        theirs = kind.from_pretrained(tmp_path, num_labels=1).eval()
        tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(tmp_path)
        ids = (
            tokenizer.apply_chat_template(turns(*held[0]))
            if name == "llama"
            else tokenizer(*held[0], return_token_type_ids=name == "bert")
        )
        given = {key: torch.tensor([each]) for key, each in ids.items()}
        assert theirs(**given).logits.item() == pytest.approx(scores[0].item(), abs=1e-4)


@pytest.mark.parametrize("preset", ["gpt-tiny", "lstm-tiny", "transformer-tiny"])
def test_a_reward_model_of_a_shape_of_our_own(tmp_path, preset):
    result = aligned(None, tmp_path, "reward", preset=preset, set={"width": 32, "layers": 1}, tokenizer="char")
    found = uwaga.load(tmp_path).classify(
        [(row["prompt"], row[side]) for row in pairs(16, 1) for side in ("chosen", "rejected")]
    )
    scores = torch.tensor([label.score for (label,) in found])
    assert -torch.nn.functional.logsigmoid(scores[::2] - scores[1::2]).mean() == pytest.approx(
        result["eval_loss"], abs=1e-4
    )


def test_a_score_is_read_at_the_last_token_when_padding_is_the_end_token(folder, tmp_path):
    """P3"""
    edit_json(
        folder / "tokenizer_config.json",
        pad_token="<|im_end|>",
        chat_template=TEMPLATE.replace("<|im_end|>\n", "<|im_end|>"),
    )
    edit_json(folder / "config.json", pad_token_id=END)
    aligned(folder, out := tmp_path / "out", "reward", data=CHATS, eval=CHATS, steps=1)
    model, chat = uwaga.load(out), turns("Hello", "Hi", "Who is it?", "Marta")
    (alone,) = model.classify(chat)
    assert model.classify([turns("a", "b" * 90), chat, ("c", "d")])[1] == [alone]
    assert model.classify([*chat[:-1], {"role": "assistant", "content": "Piotr"}]) != [alone]
    ids = torch.tensor([model.tokenizer.encode_chat(chat, prompt=False)])
    theirs = transformers.AutoModelForSequenceClassification.from_pretrained(out)
    assert ids[0, -1] == END
    assert alone.score == pytest.approx(theirs.score(theirs.model(ids).last_hidden_state[0, -1]).item(), abs=1e-4)
    assert alone.score == pytest.approx(theirs(ids).logits.item(), abs=1e-4)
    with pytest.raises(UwagaError, match="ends with the assistant's reply"):
        model.classify(chat[:-1])


@pytest.mark.parametrize(("name", "lora"), [("llama", None), ("gpt2", 4), ("t5", 4), ("mamba", None)])
def test_dpo_starts_at_ln_2_and_learns(named, tmp_path, name, lora):
    result = aligned(named(name), tmp_path, "dpo", lora=lora, lr=0.02 if lora else 0.005, steps=8)
    assert records(tmp_path, "loss")[0]["loss"] == pytest.approx(math.log(2), abs=1e-6)
    assert result["eval_accuracy"] == 100
    assert result["eval_loss"] < 0.5


def test_dpo_from_a_trained_adapter_keeps_close_to_that_adapter(named, tmp_path):
    """P2"""
    aligned(named("gpt2"), tmp_path / "chat", "chat", lora=4, lr=0.03, column={"response": "rejected"})
    aligned(tmp_path / "chat", tmp_path / "dpo", "dpo", data=CHATS, eval=CHATS)
    assert records(tmp_path / "dpo", "loss")[0]["loss"] == pytest.approx(math.log(2), abs=1e-6)
    (record,), (before, after) = (
        records(tmp_path / "dpo", "eval_loss"),
        (uwaga.load(tmp_path / each) for each in ("chat", "dpo")),
    )

    def gain(row, side):
        prompt = before.tokenizer.encode_chat(row["prompt"])
        ids = [*prompt, *before.tokenizer.encode(row[side][0]["content"])[1:], END]
        return sum(after.score(ids)[len(prompt) - 1 :]) - sum(before.score(ids)[len(prompt) - 1 :])

    margins = [0.1 * (gain(row, "chosen") - gain(row, "rejected")) for row in CHATS]
    assert record["eval_loss"] == pytest.approx(sum(math.log1p(math.exp(-each)) for each in margins) / 5, abs=1e-4)


@pytest.mark.parametrize("task", ["reward", "dpo"])
def test_each_reply_has_room_and_useless_pairs_are_counted(named, tmp_path, capsys, task):
    """P1"""
    rows = [
        {"prompt": "p" * 35 + "?", "chosen": "a" * 99, "rejected": "bb"},
        {"prompt": "p", "chosen": "same", "rejected": "same"},
        {"prompt": "p", "chosen": "x" * 50 + "a", "rejected": "x" * 50 + "b"},
        {"prompt": "p", "chosen": " ", "rejected": "b"},
        {"prompt": "", "chosen": "a", "rejected": "b"},
        {"prompt": "p", "chosen": turns("q", "a"), "rejected": turns("other", "b")},
    ]
    ready = prepared(named("llama"), tmp_path, task, rows, max_length=40)
    chosen, rejected = map(ready.objective.speller.tokenizer.spell, lessons.sequences(lessons.everything(ready).batch))
    prompt = "<s>pppppp?<|im_end|>\n<|im_start|>assistant\n".replace("pppppp", "p" * 5)
    assert chosen == prompt + "a" * (20 if task == "reward" else 19)
    assert rejected.startswith(prompt + "bb")
    told = capsys.readouterr().err
    for fate in (
        "1 cut",
        "1 dropped as the two replies are the same (",
        "same up to the --max-length",
        "2 dropped as empty",
        "1 dropped as the two sides",
    ):
        assert fate in told


def test_each_way_to_write_a_pair_gives_the_same_lesson(folder, tmp_path):
    whole = [{side: turns(row["prompt"], row[side]) for side in ("chosen", "rejected")} for row in PAIRS]
    with open(table := tmp_path / "pairs.csv", "w", newline="") as file:
        csv.writer(file).writerows([("chosen", "rejected"), *(map(json.dumps, row.values()) for row in whole)])
    ways = [PAIRS, whole, table, [row | each for row, each in zip(PAIRS, whole, strict=True)]]
    ways.append([row | {"prompt": turns(row["prompt"])} for row in PAIRS])
    transcript = "\n\nHuman: {}\n\nAssistant: {}".format
    ways.append([{side: transcript(row["prompt"], row[side]) for side in ("chosen", "rejected")} for row in PAIRS])
    assert len({prepared(folder, tmp_path, "dpo", rows).train.digest for rows in ways}) == 1


def test_a_system_prompt_and_a_context_join_text_and_messages_alike(folder, tmp_path):
    texts = [row | {"system": "Be brief.", "context": "The ferry left."} for row in PAIRS]
    ways = PAIRS, texts, [row | {"prompt": turns(row["prompt"])} for row in texts]
    bare, text, messages = (prepared(folder, tmp_path, "dpo", rows).train.digest for rows in ways)
    assert bare != text == messages


def test_a_prompt_is_held_out_whole(folder, tmp_path):
    rows = [row | {"prompt": f"question {at % 10}"} for at, row in enumerate(pairs(60))]
    ready = prepare(model=folder, task="dpo", data=rows, folder=tmp_path)
    train, held = (
        {side.parts(at, None)[0].tobytes() for at in range(len(side.sizes))} for side in (ready.train, ready.held_out)
    )
    assert (len(train), len(held), train & held) == (9, 1, set())


def test_dpo_resumes_with_its_first_reference(named, tmp_path):
    aligned(named("llama"), tmp_path / "whole", "dpo")
    interrupted(named("llama"), tmp_path / "parts", 2, aligned, task="dpo")
    with pytest.raises(UwagaError, match=r"began with --kl 0\.1, not 0\.5"):
        aligned(named("llama"), tmp_path / "parts", "dpo", resume=True, kl=0.5)
    aligned(named("llama"), tmp_path / "parts", "dpo", resume=True)
    assert same_weights(tmp_path / "whole", tmp_path / "parts")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": None}, "would suit reward or dpo; choose one with --task"),
        ({"dropout": 0.1}, "--dropout must be 0"),
        ({"kl": 0}, "must be above 0"),
        ({"task": "reward", "kl": 0.1}, "--kl applies only with --task dpo or ppo or grpo"),
        ({"data": [{"request": "a", "chosen": "b", "rejected": "c"}]}, "--column prompt=NAME"),
        ({"in_place": True, "overwrite": True}, "holds the model that dpo keeps close to"),
    ],
)
def test_mistakes(folder, tmp_path, options, message):
    given = {"task": "dpo", **options}
    with pytest.raises(UwagaError, match=message):
        aligned(folder, folder if given.pop("in_place", False) else tmp_path / "out", **given)
