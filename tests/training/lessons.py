"""Small data with plain rules in it, and the least of a loop that can learn them."""

import random

import numpy as np
import torch
from PIL import Image

from tests.support import encoder
from uwaga import checkpoint
from uwaga.families.presets import PRESETS
from uwaga.nn import outline
from uwaga.ops.eager import fill
from uwaga.training.preparing import prepare

SMALL = {"width": 32, "layers": 1, "heads": 2}
WORDS = {"red": "rot", "cat": "Katze", "big": "groß", "dog": "Hund", "old": "alt", "sun": "Sonne", "ice": "Eis"}
NAMES = ["Anna", "Piotr", "Marta"]


def phrases(count, seed=0):
    choose = random.Random(seed)
    return [choose.choices(list(WORDS), k=choose.randint(2, 5)) for _ in range(count)]


def translations(count=300):
    return [(" ".join(each), " ".join(map(WORDS.get, each))) for each in phrases(count)]


def repetitions(count=300):
    """Each text is one word again and again, so any token tells all the others."""
    choose = random.Random(0)
    return [{"text": f" {choose.choice(list(WORDS))}" * choose.randint(6, 20)} for _ in range(count)]


def labelled(count=300):
    return [{"text": " ".join(each), "label": "pet" if "cat" in each else "other"} for each in phrases(count)]


def tagged(count=300):
    rows = [[*each[: at % 3], NAMES[at % 3], *each[at % 3 :]] for at, each in enumerate(phrases(count))]
    return [{"tokens": row, "tags": ["B-PER" if word in NAMES else "O" for word in row]} for row in rows]


def pictures(count=120, side=8):
    noise = np.random.default_rng(0).integers(0, 128, (count, side, side, 3), np.uint8)
    noise[::2, ..., 0] += 127
    return [{"image": Image.fromarray(each), "label": ("red", "dull")[at % 2]} for at, each in enumerate(noise)]


def small(folder, preset, data, overrides=(), **options):
    sizes = {word: size for word, size in SMALL.items() if word in PRESETS[preset].words} | dict(overrides)
    return prepare(preset=preset, overrides=sizes, data=data, folder=folder / "corpus", **options)


def encoder_folder(folder, family, head, **settings):
    encoder(family, head, **settings).save_pretrained(folder / "base")
    tokenizer = small(folder, "bert-tiny", repetitions(20), tokenizer="char").source.side_files
    for name, content in tokenizer.items():
        (folder / "base" / name).write_bytes(content)
    return folder / "base"


def built(source):
    network = outline(source.config)
    fill(network, source.blocks, torch.float32, torch.device("cpu"))
    return network


def saved(folder, source, network):
    checkpoint.save(folder, source, lambda name: iter([network.get_parameter(name).detach()]))
    return folder


def everything(prepared, examples=None, seed=None):
    examples = examples or prepared.train
    return prepared.objective.lesson(examples, range(len(examples.sizes)), seed)


def sequences(batch):
    return [list(each.tokens) for each in batch.segments]


def learned(prepared, steps, rate=5e-3, rows=24):
    network, objective, choose = built(prepared.source), prepared.objective, np.random.default_rng(0)
    optimiser = torch.optim.AdamW([*network.parameters(), *(objective.extras.parameters() if objective.extras else ())])
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = rate * min(1, (step + 1) / 5, 3 * (1 - step / steps))
        lesson = objective.lesson(prepared.train, choose.permutation(len(prepared.train.sizes))[:rows], step)
        optimiser.zero_grad()
        (objective.loss(network, lesson) / lesson.count).backward()
        optimiser.step()
    return network
