"""The server against the library and llama.cpp's server, with clients that ask again as soon as they are answered."""

import json
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import islice
from statistics import median

import numpy as np

import uwaga
from benchmarks import peers
from benchmarks.report import table
from benchmarks.servers import started, uwaga_serve

FILE = "dolly/train.jsonl"
REQUESTS = {1: 32, 8: 64, 32: 128}  # in a round, by the number of clients
NEW, TURNS, LONGEST, SLOT = 128, 10, 2500, 1536  # LONGEST is in characters, and SLOT is llama.cpp's room for a client
GREEDY = {"temperature": 0, "ignore_eos": True}
IDLE = 10  # seconds


def prompts_in(text, longest=LONGEST):
    rows = map(json.loads, text.removesuffix("\n").split("\n"))
    prompts = dict.fromkeys(f"{row['instruction']}\n\n{row['context']}".strip() for row in rows)
    return [each for each in prompts if len(each) <= longest]


def _turn(role, text):
    return [{"role": role, "content": text}]


def _ask(server, prompt):
    return server.stream({"model": peers.SMALL, "messages": _turn("user", prompt), "max_tokens": NEW, **GREEDY})[:2]


def _llama_cpp(threads, clients):
    """Each client has a slot with a cache of its own. It is spared saving prompts, parsing replies and logging."""
    model = peers.gguf(peers.folder(peers.SMALL), "q8_0")
    sizes = ["--threads", threads, "--parallel", clients, "--ctx-size", clients * SLOT]
    spared = ["--cache-ram", 0, "--skip-chat-parsing", "--log-verbosity", 1]
    return started(peers.llama_server(threads), "--model", model, *sizes, "--flash-attn", "on", *spared)


def compare(text, threads, rounds, most=None, peer=True):
    """Each takes its turn at the same prompts, and no prompt is used twice. `most` limits a round's requests."""
    prompts, model, rows = iter(prompts_in(text)), uwaga.load(peers.SMALL, precision="int8", threads=threads), []
    with uwaga_serve(threads, "--model", peers.SMALL) as server:
        for clients, count in REQUESTS.items():
            with ExitStack() as stack:
                askers = {
                    "library": lambda prompt: (0, len(model.chat(prompt, max_tokens=NEW, **GREEDY).tokens)),
                    "uwaga serve": partial(_ask, server),
                }
                if peer:
                    askers["llama.cpp"] = partial(_ask, stack.enter_context(_llama_cpp(threads, clients)))
                batches = [list(islice(prompts, size)) for size in (1, *[min(count, most or count)] * rounds)]
                rows += _rows(clients, *_race(askers, clients, batches))
        table(["clients", "", "tokens a second", "first token, median ms", "99th percentile"], rows)
        _turns(server, iter(prompts_in(text, 200)[::-1]), 1 if most else 5 * rounds)
        _idle(server)


def _race(askers, clients, batches):
    """The first batch warms up."""
    speeds, waits = defaultdict(list), defaultdict(list)
    with ThreadPoolExecutor(clients) as pool:
        for number, batch in enumerate(batches):
            for name, ask in askers.items():
                start = time.perf_counter()
                firsts, counts = zip(*pool.map(ask, batch), strict=True)
                if set(counts) != {NEW}:
                    raise RuntimeError(f"{name} wrote {set(counts)} tokens, and not {NEW}")
                if number:
                    speeds[name].append(sum(counts) / (time.perf_counter() - start))
                    waits[name] += firsts
    return speeds, waits


def _rows(clients, speeds, waits):
    figures = {name: np.array([median(speeds[name]), *1000 * np.percentile(waits[name], [50, 99])]) for name in speeds}
    rows = [[name, *(f"{each:,.0f}" if each else "" for each in own)] for name, own in figures.items()]
    ours = figures["uwaga serve"]
    rows.append(["**share of the library's**", f"**{ours[0] / figures['library'][0]:.0%}**", "", ""])
    if "llama.cpp" in figures:
        rows.append(["**ratio to llama.cpp**", *(f"**{each:.2f}x**" for each in ours / figures["llama.cpp"])])
    return [[str(clients), *row] for row in rows]


def _turns(server, prompts, chats):
    """A chat's last question is its first again, so that both bring as many new tokens."""
    waits = []
    for _ in range(chats):
        questions, messages, own = list(islice(prompts, TURNS - 1)), [], []
        for question in [*questions, questions[0]]:
            messages += _turn("user", question)
            first, _, reply = server.stream({"model": peers.SMALL, "messages": messages, "max_tokens": NEW // 2})
            messages += _turn("assistant", reply)
            own.append(1000 * first)
        waits.append(own)
    first, *_, last = np.median(waits, 0)
    table(["first token", "turn 1", f"turn {TURNS}"], [["median ms", f"{first:.0f}", f"{last:.0f}"]])


def _idle(server):
    time.sleep(1)
    before = sum(server.process.cpu_times()[:2])
    time.sleep(IDLE)
    print(f"Idle for {IDLE} s, the server used {sum(server.process.cpu_times()[:2]) - before:.2f} s of CPU.\n")
