"""Repeats a run of ours in TRL. The job is a JSON file, beside which it leaves its results."""

import json
import math
import sys
import time
from pathlib import Path

import datasets
import torch
import transformers
import trl

from benchmarks import rewards
from benchmarks.peer_training import arguments_for, boost

KINDS = {"reward": "Reward", "dpo": "DPO", "grpo": "GRPO"}
PASSES = {"reward": 2, "dpo": 2, "grpo": 4}  # rows, which hold about as many tokens as a pass of ours
SIDES = ("chosen", "rejected")


class Watch(transformers.TrainerCallback):
    """Times the steps, each with the making of its batch."""

    def __init__(self):
        self.seconds, self.since = [], time.perf_counter()

    def on_step_end(self, *_, **__):
        self.seconds.append(time.perf_counter() - self.since)
        self.since = time.perf_counter()


def varied(prompts, completions, **_):
    return list(map(rewards.varied, prompts, completions))


def _arguments(job, folder):
    """Small passes, no activation checkpointing and no padding to a round length all make it faster on a CPU."""
    settings, task = job["settings"], job["settings"]["task"]
    batch = settings["batch_size"] * settings.get("samples", 1)
    rows = max(rows for rows in range(1, (job["pass"] or PASSES[task]) + 1) if batch % rows == 0)
    own = {} if task == "reward" else {"beta": settings["kl"]}
    if task == "grpo":
        own |= {"num_generations": settings["samples"], "max_completion_length": settings["max_tokens"]}
    return getattr(trl, f"{KINDS[task]}Config")(
        **arguments_for(job, folder, batch, rows),
        warmup_steps=math.ceil(settings["warmup_share"] * settings["steps"]),
        gradient_checkpointing=False,
        pad_to_multiple_of=None,
        **own,
    )


def _framed(tokenizer, rows):
    """For an encoder. TRL would join a prompt and a reply with nothing between them, and it passes no token types."""
    return [
        {f"{side}_ids": tokenizer(row["prompt"], row[side], truncation=True)["input_ids"] for side in SIDES}
        for row in rows
    ]


@torch.no_grad()
def _scores(model, rows):
    return [[model(torch.tensor([row[f"{side}_ids"]])).logits.item() for row in rows] for side in SIDES]


def main(file):
    job, watch = json.loads(file.read_text()), Watch()
    task = job["settings"]["task"]
    torch.set_num_threads(job["threads"])
    transformers.set_seed(job["settings"]["seed"])
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        job["model"], padding_side="left" if task == "grpo" else "right"
    )
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    if task == "reward":
        model = transformers.AutoModelForSequenceClassification.from_pretrained(
            job["model"], num_labels=1, dtype=torch.float32
        )
    else:
        model = transformers.AutoModelForCausalLM.from_pretrained(job["model"], dtype=torch.float32)
    trainer = getattr(trl, f"{KINDS[task]}Trainer")(
        model,
        args=_arguments(job, file.parent),
        train_dataset=datasets.Dataset.from_list(_framed(tokenizer, job["rows"]) if task == "reward" else job["rows"]),
        processing_class=tokenizer,
        callbacks=[watch],
        **({"reward_funcs": varied} if task == "grpo" else {}),
    )
    if task == "reward":
        boost(trainer.create_optimizer(), model.classifier, job["settings"]["head_boost"])
    trainer.train()
    scores = _scores(model.eval(), _framed(tokenizer, job["tested"]))
    key = "completions/mean_length"
    lengths = [each[key] for each in trainer.state.log_history if key in each]
    file.with_name("results.json").write_text(
        json.dumps({"seconds": watch.seconds, "lengths": lengths, "scores": scores})
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
