"""Whole runs of training, each a process that is timed from outside. Their progress goes to standard error."""

import json
import shlex
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from benchmarks.processes import measured


@dataclass
class Bench:
    """What the suites that train are given. A length that is None is the suite's own."""

    data: Path
    out: Path  # for the trained folders, and the parts that are cut from the data
    threads: int
    minutes: float | None = None
    epochs: float | None = None
    rows: int | None = None
    peer_pass: int | None = None
    rounds: int | None = None

    def written(self, name, text):
        (self.out / name).write_text(text, encoding="utf-8")
        return self.out / name

    def table(self, name, rows):
        return self.written(name, "".join(json.dumps(row) + "\n" for row in rows))

    def records(self, file, lines):
        with open(self.head(file, lines), encoding="utf-8") as opened:
            return list(map(json.loads, opened))

    def head(self, file, lines):
        """A file's first lines, or with None, the file."""
        if lines is None:
            return self.data / file
        kept = (self.data / file).read_text(encoding="utf-8").removesuffix("\n").split("\n")[:lines]
        return self.written(f"{lines}-{file.replace('/', '-')}", "\n".join(kept) + "\n")


class Run:
    def __init__(self, bench, name, *options):
        self.folder = bench.out / name
        again = ["--overwrite"] if self.folder.exists() else []
        arguments = ["uwaga", "train", *map(str, options), "--out", str(self.folder), *again]
        self.seconds, self.peak = measured("-m", *arguments)
        self.command = shlex.join(arguments).replace(str(bench.out), "OUT").replace(str(bench.data), "DATA")
        recorded = json.loads((self.folder / "uwaga-run.json").read_text())
        self.settings, self.result = recorded["settings"], recorded["result"]
        self.records = [json.loads(line) for line in (self.folder / "metrics.jsonl").read_text().splitlines()]

    def stretches(self):
        """The steps, counted from 0, and the seconds between any two lines of the log with no evaluation."""
        return [
            (range(before["step"], after["step"]), after["seconds"] - before["seconds"])
            for before, after in pairwise(self.records)
            if "loss" in before and "loss" in after
        ]


def show_commands(*runs):
    print("```sh", *(run.command for run in runs), "```\n", sep="\n", flush=True)
