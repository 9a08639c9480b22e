"""Repeats a run of ours in transformers' Trainer. The job is a JSON file, beside which it leaves its results."""

import json
import sys
import time
from pathlib import Path

import torch
import transformers
from torch.nn import functional
from transformers.trainer_pt_utils import get_length_grouped_indices

from benchmarks import peer_examples
from benchmarks.peer_examples import UNSCORED, padded

TASKS = {  # the class, and uwaga's default limit on a length
    "chat": ("AutoModelForCausalLM", 1024),
    "seq2seq": ("AutoModelForSeq2SeqLM", 1024),
    "classify": ("AutoModelForSequenceClassification", 512),
    "tag": ("AutoModelForTokenClassification", 512),
}
RESIDUAL_DROPOUTS = ("hidden_dropout_prob", "dropout_rate")
LONGEST_PASS = 4096  # in tokens. In float32 SmolLM2-135M needs about 10 GB for that many
GROUP = 50  # the batches that Trainer sorts together, given enough data


def boost(optimizer, layer, factor):
    """Gives a new head the rate that ours gets."""
    for group in [*optimizer.param_groups]:
        head = [each for each in group["params"] if each is layer.weight or each is layer.bias]
        group["params"] = [each for each in group["params"] if each is not layer.weight and each is not layer.bias]
        optimizer.add_param_group(group | {"params": head, "lr": group["lr"] * factor})


class Trainer(transformers.Trainer):
    """With our rate at each step, and a count of tokens."""

    def __init__(self, job, watch, **given):
        super().__init__(callbacks=[watch], data_collator=padded, **given)
        self.job, self.watch = job, watch

    def create_scheduler(self, num_training_steps, optimizer=None):
        shares = [*self.job["rate_shares"], 0.0]
        self.lr_scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer or self.optimizer, shares.__getitem__)
        return self.lr_scheduler

    def create_optimizer(self, *given):
        optimizer = super().create_optimizer(*given)
        if self.job["settings"]["task"] == "tag":
            boost(optimizer, self.model.classifier, self.job["settings"]["head_boost"])
        return optimizer

    def _get_train_sampler(self, *given):
        """Where only speed counts, a short run gets the grouping of a long one, which pads less."""
        if self.job["dev"]:
            return super()._get_train_sampler(*given)
        lengths = [len(each["input_ids"]) for each in self.train_dataset]
        return get_length_grouped_indices(lengths, self.job["settings"]["batch_size"], GROUP)

    def training_step(self, model, inputs, *rest):
        self.watch.tokens += inputs.pop("size")
        return super().training_step(model, inputs, *rest)


class Watch(transformers.TrainerCallback):
    """Times the steps, each with the making of its batch. Where our run evaluated, it does, and saves the best."""

    def __init__(self, job, dev, rows):
        self.job, self.dev, self.rows = job, dev, rows
        self.tokens, self.steps, self.best, self.since = 0, [], None, time.perf_counter()

    def on_step_end(self, args, state, control, model, **_):
        self.steps.append((self.tokens, time.perf_counter() - self.since))
        if self.dev and (state.global_step in self.job["evaluations"] or state.global_step == state.max_steps):
            accuracy, loss = self.score(model.eval())
            print(f"Step {state.global_step:,}: held-out loss {loss:.4f}", flush=True)
            if self.best is None or (accuracy, -loss) > (self.best["accuracy"], -self.best["loss"]):
                self.best = {"accuracy": accuracy, "loss": loss, "step": state.global_step}
                model.save_pretrained(args.output_dir)
        self.tokens, self.since = 0, time.perf_counter()

    @torch.no_grad()
    def score(self, model):
        """A tagger's accuracy, and the mean loss over all the targets. Trainer's own is a mean of batches' means."""
        loss, right, count, chat = 0.0, 0, 0, self.job["settings"]["task"] == "chat"
        for at in range(0, len(self.dev), self.rows):
            batch = padded(self.dev[at : at + self.rows])
            logits = model(input_ids=batch["input_ids"], attention_mask=batch["attention_mask"]).logits
            logits, labels = (logits[:, :-1], batch["labels"][:, 1:]) if chat else (logits, batch["labels"])
            logits, labels = logits[labels != UNSCORED].float(), labels[labels != UNSCORED]
            loss += functional.cross_entropy(logits, labels, reduction="sum").item()
            right, count = right + (0 if chat else int((logits.argmax(-1) == labels).sum())), count + len(labels)
        return 100 * right / count, loss / count


def _model(job):
    """Dropout is where ours is, so there is none on attention. A frozen base is held in the type of the products."""
    settings, config = job["settings"], transformers.AutoConfig.from_pretrained(job["model"])
    for name, value in config.to_dict().items():
        if "dropout" in name and value is not None:
            setattr(config, name, settings["dropout"] if name in RESIDUAL_DROPOUTS else 0.0)
    if settings["task"] == "tag":
        config.id2label = dict(enumerate(peer_examples.tags_of(*job["train"])))
        config.label2id = {label: at for at, label in config.id2label.items()}
    config.use_cache, dtype = False, torch.bfloat16 if job["lora"] and job["bfloat16"] else torch.float32
    model = getattr(transformers, TASKS[settings["task"]][0]).from_pretrained(job["model"], config=config, dtype=dtype)
    if not job["lora"]:
        return model
    import peft

    return peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", **job["lora"]))


def _rows_in_a_pass(job, longest):
    """The whole batch, unless that is too much for memory, or fewer are asked for."""
    batch, most = job["settings"]["batch_size"], job["pass"] or max(LONGEST_PASS // (longest - 1), 1)
    return max(rows for rows in range(1, most + 1) if batch % rows == 0)


def arguments_for(job, folder, batch, rows):
    """Our settings, for a batch that is taken in passes of so many rows."""
    settings = job["settings"]
    return {
        "output_dir": str(folder),
        "max_steps": settings["steps"],
        "per_device_train_batch_size": rows,
        "gradient_accumulation_steps": batch // rows,
        "optim": "adamw_torch_fused",
        "learning_rate": settings["lr"],
        "adam_beta1": settings["betas"][0],
        "adam_beta2": settings["betas"][1],
        "adam_epsilon": settings["eps"],
        "weight_decay": settings["weight_decay"],
        "max_grad_norm": settings["clip"],
        "seed": settings["seed"],
        "bf16": job["bfloat16"],
        "use_cpu": True,
        "dataloader_pin_memory": False,
        "save_strategy": "no",
        "report_to": "none",
        "logging_steps": max(settings["steps"] // 10, 1),
        "disable_tqdm": True,
    }


def main(file):
    job = json.loads(file.read_text())
    settings, task = job["settings"], job["settings"]["task"]
    torch.set_num_threads(job["threads"])
    transformers.set_seed(settings["seed"])
    model, tokenizer = _model(job), transformers.AutoTokenizer.from_pretrained(job["model"])
    context = getattr(model.config, "max_position_embeddings", None) or model.config.n_positions
    limit = settings["max_length"] or min(TASKS[task][1], context)
    train, dev = (
        list(getattr(peer_examples, task)(tokenizer, model.config, limit, *files)) if files else []
        for files in (job["train"], job["dev"])
    )
    rows = _rows_in_a_pass(job, max(len(each["input_ids"]) for each in train))
    arguments = transformers.TrainingArguments(
        **arguments_for(job, file.parent, settings["batch_size"], rows),
        train_sampling_strategy="group_by_length",
        label_smoothing_factor=settings["smoothing"],
        remove_unused_columns=False,
    )
    watch = Watch(job, sorted(dev, key=lambda each: each["size"]), rows)
    Trainer(job, watch, model=model, args=arguments, train_dataset=train).train()
    tokenizer.save_pretrained(file.parent)
    results = {"steps": watch.steps, "best": watch.best, "rows": rows, "sizes": [each["size"] for each in train]}
    file.with_name("results.json").write_text(json.dumps(results))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
