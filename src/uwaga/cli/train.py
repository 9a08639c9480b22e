"""`uwaga train`."""

from dataclasses import dataclass
from typing import Annotated

from typer import Option

from uwaga.cli.common import importing, show
from uwaga.cli.options import MODEL_HELP, Group, Json, Reading, Revision, SourceLanguage, TargetLanguage

FILES = "FILE [FILE]"
TASKS = "causal, masked, denoise, electra, contrastive, seq2seq, chat, classify, tag, reward, dpo, ppo or grpo"


@dataclass(frozen=True)
class Starting(Group):
    model: Annotated[str | None, Option("--model", "-m", help=f"To fine-tune. {MODEL_HELP}")] = None
    revision: Revision = None
    preset: Annotated[str | None, Option(help="To train from scratch, such as gpt-tiny or transformer-tiny.")] = None
    set: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="Changes the preset, as in layers=2. May be repeated.")
    ] = None
    tokenizer: Annotated[str | None, Option(help="For a preset: char, bpe, or a model to take one from.")] = None
    lora: Annotated[int | None, Option(metavar="RANK", help="Train an adapter, and leave the weights alone.")] = None
    lora_targets: Annotated[
        list[str] | None, Option(metavar="A,B", help="The adapter's layers, as the checkpoint names them.")
    ] = None


@dataclass(frozen=True)
class Lessons(Group):
    eval: Annotated[list[str] | None, Option(metavar=FILES, help="Held-out data. By default, a slice.")] = None
    task: Annotated[str | None, Option(help=f"{TASKS}. By default, what fits.")] = None
    column: Annotated[list[str] | None, Option(metavar="ROLE=NAME", help="As in label=category. May be repeated.")] = (
        None
    )
    source: SourceLanguage = None
    target: TargetLanguage = None
    max_length: Annotated[int | None, Option(help="The most tokens in an example.")] = None


@dataclass(frozen=True)
class Learning(Group):
    minutes: Annotated[float | None, Option(help="Fit the whole run into this time.")] = None
    steps: Annotated[int | None, Option(help="Or take this many steps.")] = None
    epochs: Annotated[float | None, Option(help="Or go through the data this many times.")] = None
    lr: Annotated[float | None, Option(help="The peak learning rate.")] = None
    batch_size: Annotated[int | None, Option(help="The examples in a step.")] = None
    optimizer: Annotated[str | None, Option(help="adamw or muon.")] = None
    schedule: Annotated[str | None, Option(help="linear, cosine, plateau, or paper for that of 2017.")] = None
    warmup: Annotated[int | None, Option(help="The steps over which the rate rises.")] = None
    weight_decay: Annotated[float | None, Option(help="Of matrices.")] = None
    clip: Annotated[float | None, Option(help="The largest norm of a gradient; 0 is no limit.")] = None
    dropout: Annotated[float | None, Option(help="The share of activations to drop.")] = None
    smoothing: Annotated[float | None, Option(help="Label smoothing.")] = None
    eval_every: Annotated[int | None, Option(help="The steps between evaluations.")] = None
    seed: Annotated[int | None, Option(help="Of new weights, the order and dropout. By default, 0.")] = None


@dataclass(frozen=True)
class Aligning(Group):
    reward: Annotated[
        str | None, Option(help="For ppo and grpo: a reward model, a classifier as MODEL:LABEL, or FILE.py:FUNCTION.")
    ] = None
    kl: Annotated[float | None, Option(help="How closely dpo, ppo and grpo keep to the starting model.")] = None
    max_tokens: Annotated[int | None, Option(help="The most tokens in a reply of ppo or grpo.")] = None
    temperature: Annotated[float | None, Option(help="Of those replies. By default, 1.")] = None
    samples: Annotated[int | None, Option(help="The replies to each prompt: 1 in ppo, and 8 in grpo.")] = None
    minibatches: Annotated[int | None, Option(help="The updates that a step's replies are divided among.")] = None
    reuse: Annotated[int | None, Option(help="How many times each reply is learned from.")] = None
    pretrain: Annotated[str | None, Option(metavar="FILE", help="Text whose loss ppo mixes into its own.")] = None
    pretrain_weight: Annotated[float | None, Option(help="Of that loss. By default, 1.")] = None


@dataclass(frozen=True)
class Running(Group):
    device: Annotated[str, Option(help="cpu, cuda, or auto for a GPU where there is one.")] = "cpu"
    precision: Annotated[str, Option(help="float32, bfloat16, or auto for the faster on this processor.")] = "auto"
    pass_tokens: Annotated[int | None, Option(help="The most tokens in one pass. A larger batch accumulates.")] = None
    recompute: Annotated[bool, Option("--recompute", help="Activation checkpointing: less memory, more time.")] = False
    threads: Annotated[int | None, Option(help="By default, one for each core.")] = None
    resume: Annotated[bool, Option("--resume", help="Go on with the run in --out.")] = False
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the model and logs in --out.")] = False


def train(
    *,
    data: Annotated[list[str], Option(metavar=FILES, help="A file, a folder of images, or two line-aligned files.")],
    out: Annotated[str, Option(metavar="DIR", help="The folder for the model and the logs.")],
    starting: Starting,
    lessons: Lessons,
    learning: Learning,
    aligning: Aligning,
    running: Running,
    reading: Reading,
    as_json: Json = False,
) -> None:
    """Train a preset from scratch, or fine-tune a model, fully or with LoRA. Unset options follow the task."""
    from uwaga.training.options import checked

    groups = (starting, lessons, learning, aligning, running, reading)
    options = checked(data=data, out=out, **{name: value for group in groups for name, value in vars(group).items()})
    with importing():
        from uwaga.training.running import run
    result = run(options)
    rounded = {name: round(value, 4) if isinstance(value, float) else value for name, value in result.items()}
    show({"model": out, **(result if as_json else rounded)}, as_json)
