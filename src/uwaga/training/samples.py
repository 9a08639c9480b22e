"""Replies that a model gave in training, kept in its folder and now and then shown."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from uwaga.progress import SILENCE, note
from uwaga.training.folder import Folder

FILE = "replies.jsonl"
SHOWN = 160  # characters of a prompt, and of a reply


class Samples:
    def __init__(self, folder: Folder) -> None:
        self._folder, self._shown = folder, -math.inf

    def add(self, step: int, seconds: float, sample: Mapping[str, Any]) -> None:
        if self._shown == -math.inf:
            self._forget_from(step)
        with open(self._folder.path / FILE, "a") as file:
            file.write(json.dumps({"step": step, **sample}) + "\n")
        if seconds > self._shown + SILENCE:
            prompt = sample["prompt"] if isinstance(sample["prompt"], str) else sample["prompt"][-1]["content"]
            note(f"Step {step:,}, reward {sample['reward']:.3g}: {prompt[-SHOWN:]!r} -> {sample['reply'][:SHOWN]!r}")
            self._shown = seconds

    def _forget_from(self, step: int) -> None:
        """Those lines are of another run, or of steps that are being taken again."""
        kept = []
        with suppress(OSError, ValueError, KeyError, TypeError):  # there is none, or it ends in half a line
            for line in (self._folder.path / FILE).read_text().splitlines():
                kept += [line + "\n"] if json.loads(line)["step"] < step else []
        self._folder.write(FILE, lambda file: file.write_text("".join(kept)))
