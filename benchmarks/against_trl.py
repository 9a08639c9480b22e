"""The speed of DPO and GRPO, with each run repeated with the same settings in TRL."""

import json
from statistics import fmean

from benchmarks import peers
from benchmarks.against_trainer import ONLY_AT_THE_END, PRECISION
from benchmarks.processes import measured
from benchmarks.report import table
from benchmarks.runs import Run, show_commands

MODEL = "HuggingFaceTB/SmolLM2-135M"
PAIRS, OPENINGS = "qa-feedback/train.jsonl", "ntrex/news.en"
USUAL_PAIRS, USUAL_PROMPTS = 128, 16
GRPO = {
    "--batch-size": 4,
    "--samples": 8,
    "--max-tokens": 128,
    "--reward": f"{peers.ROOT}/benchmarks/rewards.py:varied",
}


class Repeat:
    """TRL's run. A reward model then scores the pairs that are `tested`."""

    def __init__(self, bench, run, model, rows, tested=()):
        self.run, self.folder = run, run.folder.with_name(f"{run.folder.name}-trl")
        self.folder.mkdir(exist_ok=True)
        job = {"model": str(model), "rows": rows, "settings": run.settings, "bfloat16": PRECISION == "bfloat16"}
        (file := self.folder / "job.json").write_text(
            json.dumps(job | {"tested": tested, "pass": bench.peer_pass, "threads": bench.threads})
        )
        self.seconds, self.peak = measured("-m", "benchmarks.peer_alignment", file, HF_HUB_OFFLINE="1")
        self.results = json.loads((self.folder / "results.json").read_text())

    def step_seconds(self):
        """Ours and theirs: the mean of the steps after the first."""
        stretches = self.run.stretches()
        return sum(each for _, each in stretches) / sum(len(steps) for steps, _ in stretches), fmean(
            self.results["seconds"][1:]
        )


def _race(bench, task, ours, theirs, *options):
    """An epoch of those rows on each side. Returns the last round."""
    data, few = bench.table(f"{task}.jsonl", ours), bench.table(f"{task}-few.jsonl", ours[:1])
    options = [
        "--model",
        MODEL,
        "--task",
        task,
        "--data",
        data,
        "--eval",
        few,
        "--epochs",
        1,
        *options,
        *ONLY_AT_THE_END,
    ]
    rounds = [Repeat(bench, Run(bench, f"align-{task}", *options), MODEL, theirs) for _ in range(bench.rounds or 1)]
    last, steps = rounds[-1], list(map(min, zip(*(each.step_seconds() for each in rounds), strict=True)))
    rows = [
        [name, f"{step:,.2f}", f"{side.seconds:,.1f}", f"{side.peak:,.0f}"]
        for name, step, side in zip(("uwaga", "TRL"), steps, (last.run, last), strict=True)
    ]
    ratios = steps[1] / steps[0], last.seconds / last.run.seconds
    rows.append(
        ["**against it**", *(f"**{each:.2f}x** as fast" for each in ratios), f"**{last.run.peak / last.peak:.0%}**"]
    )
    table([f"{task}, {PRECISION}", "seconds a step", "seconds in all", "peak MB"], rows)
    return last


def dpo(bench):
    """A line break parts a prompt from its replies, so that both sides find the same tokens."""
    found = bench.records(PAIRS, bench.rows or USUAL_PAIRS)
    rows = [{"prompt": each["prompt"] + "\n", "chosen": each["chosen"], "rejected": each["rejected"]} for each in found]
    run = _race(bench, "dpo", rows, rows).run
    print(f"An epoch of {len(rows):,} pairs is {run.result['steps']:,} steps of {run.settings['batch_size']}.\n")
    show_commands(run)


def grpo(bench):
    """A base model goes on with lines of news, so nearly every reply is of the full length on both sides."""
    lines = bench.head(OPENINGS, bench.rows or USUAL_PROMPTS).read_text(encoding="utf-8").splitlines()
    options = [word for option in GRPO.items() for word in option]
    last = _race(bench, "grpo", [{"text": each} for each in lines], [{"prompt": each} for each in lines], *options)
    ours = fmean(each["length"] for each in last.run.records if "length" in each)
    print(f"A reply had {ours:.1f} tokens on average, and in TRL {fmean(last.results['lengths']):.1f}.\n")
    show_commands(last.run)
