"""`train`, which checks its options before it waits for PyTorch."""

import os
from typing import TYPE_CHECKING, Any

from uwaga.training.options import checked

if TYPE_CHECKING:
    from uwaga.model import Model


def train(model: str | os.PathLike[str] | None = None, data: Any = None, **options: Any) -> "Model":
    """Fine-tunes `model`, or trains a `preset` from scratch, into the folder `out`. Returns the best model, loaded.

    data, eval: a file, a folder of images, a list of two line-aligned files, or rows in memory.
        With no `eval`, a slice of the data is held out.
    task, column, source, target, tokenizer, max_length: what to learn from the data.
    format, encoding, header, quoted, sheet: how to read a file, where it leaves that in doubt.
    set: a dict of changes to the preset, such as {"layers": 2}.
    lora, lora_targets: the rank of an adapter to train in place of the weights, and the layers to put it on.
    minutes, steps, epochs: one of them sets the run's length.
    lr, batch_size, optimizer, schedule, warmup, weight_decay, clip, dropout, smoothing: by default, the task's.
    reward, kl, max_tokens, temperature, samples, minibatches, reuse, pretrain, pretrain_weight: for dpo, ppo and grpo.
        `reward` is a model, "MODEL:LABEL", "FILE.py:FUNCTION", or a function of a prompt and a reply.
    device, precision, pass_tokens, recompute, threads: speed against memory.
    eval_every, seed, revision, resume, overwrite: as on the command line.
    """
    asked = checked(model=model, data=data, **options)
    from uwaga.model import load
    from uwaga.training.running import run

    run(asked)
    return load(asked.out, device=asked.device, threads=asked.threads)
