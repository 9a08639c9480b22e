"""Whole processes: the wait for a first token, peak memory, and two processes that share the cores."""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from statistics import median

from benchmarks.peers import ROOT, SMALL
from benchmarks.report import table
from benchmarks.worker import Decoder

QUESTION = "Why is the sky blue?"
SCRIPT = f"""
from transformers import AutoModelForCausalLM, AutoTokenizer
tokenizer, model = AutoTokenizer.from_pretrained({SMALL!r}), AutoModelForCausalLM.from_pretrained({SMALL!r})
messages = [{{"role": "user", "content": {QUESTION!r}}}]
inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
print(tokenizer.decode(model.generate(**inputs, max_new_tokens=1)[0, -1]), flush=True)
"""

# A child's peak starts at that of the process that spawned it, so a small one stands in between.
PEAK_OF = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""


def peak_of(*arguments):
    """The peak MB of a command of uwaga's."""
    command = [sys.executable, "-m", "uwaga", *arguments]
    done = subprocess.run([sys.executable, "-c", PEAK_OF, *command], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stderr[-3000:]}")
    return int(done.stdout) / 1e6


def measured(*arguments, **environment):
    """The seconds and the peak MB of Python with those arguments, whose output goes to standard error."""
    command, started = [sys.executable, "-c", PEAK_OF, sys.executable, *map(str, arguments)], time.perf_counter()
    print("+ python", *arguments, file=sys.stderr, flush=True)
    peak = subprocess.check_output(command, env=os.environ | environment, cwd=ROOT)
    return time.perf_counter() - started, int(peak) / 1e6


def _first_output(*arguments, **environment):
    started = time.perf_counter()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, *arguments], env=os.environ | environment, **pipes) as process:
        if not process.stdout.read(1):
            raise RuntimeError(f"{arguments} printed nothing")
        seconds = time.perf_counter() - started
        process.communicate()
    return seconds


def start_up(rounds):
    """transformers runs offline, so that no request to the Hub counts against it."""
    chat, times = ("-m", "uwaga", "chat", QUESTION, "--max-tokens", "8"), []
    _first_output(*chat)
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as empty:
            first_ever = _first_output(*chat, UWAGA_CACHE=empty)
        times.append((_first_output(*chat), _first_output("-c", SCRIPT, HF_HUB_OFFLINE="1"), first_ever))
    ours, theirs, first_ever = map(median, zip(*times, strict=True))
    row = ["median seconds", f"{ours:.2f}", f"{theirs:.2f}", f"**{ours / theirs:.0%}**", f"{first_ever - ours:.1f}"]
    table(["first token", "`uwaga chat`", "transformers", "share", "the first-ever compile adds"], [row])


def sharing(threads, rounds):
    """Each process takes all the cores."""
    settings, rows = {"path": SMALL, "threads": threads, "precision": "int8"}, []
    with (
        closing(Decoder(sys.executable, "Uwaga", **settings)) as one,
        closing(Decoder(sys.executable, "Uwaga", **settings)) as two,
    ):
        for streams, count in ((1, 512), (16, 128)):
            kept = []
            for number in range(rounds):
                prompts = [[number, stream, count] for stream in range(streams)]
                alone = one.timed(prompts, count)
                with ThreadPoolExecutor() as pool:
                    both = [pool.submit(worker.timed, [[9, *each] for each in prompts], count) for worker in (one, two)]
                kept.append(alone / max(each.result() for each in both))
            rows.append([f"{streams} at once", f"**{median(kept):.0%}**", f"{min(kept):.0%}"])
    table(["two processes, int8", "speed that the slower keeps, median", "worst round"], rows)
