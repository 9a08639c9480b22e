"""python -m benchmarks DATA [--only NAME]..."""

import argparse
from pathlib import Path

from benchmarks import decoders, peers, processes
from uwaga import machine
from uwaga.ops.cpu.target import TARGET

DECODERS = {
    "small-int8": (peers.SMALL, "int8"),
    "small-bfloat16": (peers.SMALL, "bfloat16"),
    "gpt2-int8": ("openai-community/gpt2", "int8"),
    "gpt2-bfloat16": ("openai-community/gpt2", "bfloat16"),
    "1b-int8": ("1b", "int8"),
}
SUITES = [*DECODERS, "start-up", "sharing"]

parser = argparse.ArgumentParser(description="Times uwaga against its peers. Run nothing else meanwhile.")
parser.add_argument("data", type=Path, help="a folder that holds wikitext-2/valid.txt")
parser.add_argument("--only", action="append", choices=SUITES)
parser.add_argument("--rounds", type=int, default=5)
arguments, threads = parser.parse_args(), machine.threads()
if not (text := arguments.data / "wikitext-2/valid.txt").is_file():
    parser.error(f"there is no {text}; see docs/speed.md")

print(f"{TARGET.cpu}, {TARGET.isa} kernels, {threads} threads, {arguments.rounds} rounds\n")
for suite in arguments.only or SUITES:
    if suite in DECODERS:
        peers.install()
        decoders.compare(*DECODERS[suite], text.read_text(encoding="utf-8"), threads, arguments.rounds)
    elif suite == "start-up":
        processes.start_up(arguments.rounds)
    else:
        processes.sharing(threads, arguments.rounds)
