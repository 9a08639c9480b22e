"""Small runs for the tests of the loop."""

import json
import random
import signal

import pytest
from safetensors.torch import load_file

from tests.support import ENGLISH
from uwaga.training import running
from uwaga.training.learner import Learner
from uwaga.training.options import checked

TEXTS = [{"text": " ".join(random.Random(seed).sample(ENGLISH.split(), 5))} for seed in range(60)]
SMALL = {"task": "causal", "max_length": 24, "batch_size": 8, "lr": 3e-3, "threads": 1}


def trained(model, out, **options):
    """What the run came to. It lasts 12 steps, unless it is told otherwise."""
    length = {} if options.keys() & {"minutes", "epochs"} else {"steps": 12}
    given = {"model": model, "out": out, "data": TEXTS[:50], "eval": TEXTS[50:], **SMALL, **length, **options}
    return running.run(checked(**given))


def weights(folder):
    (file,) = folder.glob("*model.safetensors")
    return load_file(file)


def same_weights(one, other):
    one, other = weights(one), weights(other)
    return one.keys() == other.keys() and all(one[name].equal(other[name]) for name in one)


def records(folder, key):
    return [each for each in map(json.loads, (folder / "metrics.jsonl").read_text().splitlines()) if key in each]


def contents(folder):
    return {each.relative_to(folder): each.read_bytes() for each in folder.rglob("*") if each.is_file()}


def after_update(monkeypatch, action):
    """Calls `action(learner, step)` after each update."""
    update = Learner.update

    def watched(learner, slope, step, rate):
        update(learner, slope, step, rate)
        action(learner, step)

    monkeypatch.setattr(Learner, "update", watched)


def interrupted(model, out, step, run=trained, **options):
    with pytest.MonkeyPatch.context() as patch:
        after_update(patch, lambda learner, at: at == step and signal.raise_signal(signal.SIGINT))
        with pytest.raises(KeyboardInterrupt):
            run(model, out, **options)
    return out


def checkpoint_every_step(monkeypatch):
    monkeypatch.setattr("uwaga.training.loop.Loop._checkpoint_is_due", lambda loop: True)
