"""Many clients with mixed requests, some hanging up and some malformed, on a cache so small that it preempts.

Each good request is first sent alone, and must later get the same reply, down to its log-probabilities.
"""

import json
import random
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

from benchmarks import peers
from benchmarks.report import table
from benchmarks.servers import PATIENCE, events, uwaga_serve
from benchmarks.serving import prompts_in

REQUESTS, CLIENTS, DISTINCT, CACHE = 10_000, 64, 400, 768
LENGTHS = (4, 8, 8, 16, 16, 32, 128)  # the long ones outgrow the page that each is admitted with to spare
FLAT = 0.05  # the most that memory may grow by, after the first fifth of the run
FIELDS = {"topic": {"type": "string", "maxLength": 20}, "easy": {"type": "boolean"}}
SCHEMA = {"type": "object", "properties": FIELDS, "required": [*FIELDS], "additionalProperties": False}
CHAT, TEXT = "/v1/chat/completions", "/v1/completions"
NARROW = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2}
MODELS = {  # with the class and the sizes of a small one
    "chat": (peers.SMALL, AutoModelForCausalLM, NARROW | {"num_key_value_heads": 1, "head_dim": 32}),
    "t5": (
        peers.TRANSLATOR,
        AutoModelForSeq2SeqLM,
        {"d_model": 64, "d_ff": 128, "num_heads": 1, "num_layers": 2, "num_decoder_layers": 2},
    ),
    "minilm": (peers.MINILM, AutoModel, NARROW),
}


def _good(chance, prompt):
    sampled = {"seed": chance.randrange(1000), "max_tokens": chance.choice(LENGTHS), "stream": chance.random() < 0.5}
    sampled |= {"model": chance.choice(["chat", "adapted"]), "n": chance.choice([1, 1, 1, 2])}
    chat = {**sampled, "messages": [{"role": "user", "content": prompt}], "logprobs": True}
    text = {**sampled, "prompt": prompt, "logprobs": 2, "ignore_eos": True}
    return chance.choice(
        [
            (CHAT, chat),
            (CHAT, {**chat, "temperature": 0, "frequency_penalty": 0.5, "stop": ["\n\n"]}),
            (
                CHAT,
                {**chat, "response_format": {"type": "json_schema", "json_schema": {"name": "x", "schema": SCHEMA}}},
            ),
            (TEXT, text),
            (TEXT, {**text, "echo": True}),
            (TEXT, {**text, "model": "t5"}),
            ("/v1/translate", {"model": "t5", "input": prompt, "target": "de", "beams": 2, "max_tokens": 32}),
            ("/v1/embeddings", {"model": "minilm", "input": prompt.split(" ", 2)}),
        ]
    )


def _malformed(chance, prompt):
    text = {"model": "chat", "prompt": prompt}
    wrong = [{"logit_bias": {"-1": 1}}, {"prompt": [10**7]}, {"n": "two"}, {"model": "none"}, {"suffix": "."}]
    wrong += [{"max_tokens": 2 * CACHE}, {"response_format": {"type": "json_schema"}}]
    return TEXT, chance.choice([json.dumps(text).encode()[:-3], *({**text, **each} for each in wrong)])


def _reply(server, path, body):
    """Without its id and time, and with each text's chunks together."""
    status, data = server.ask(path, body)
    if status != 200:
        return None
    if body.get("stream"):
        return sorted((each for chunk in events(data) for each in chunk["choices"]), key=lambda each: each["index"])
    return {key: value for key, value in json.loads(data).items() if key not in ("id", "created")}


def _hang_up(server, chance, prompt):
    body = {"model": "chat", "prompt": prompt, "max_tokens": CACHE // 2, "ignore_eos": True}
    with server.send(TEXT, {**body, "stream": (stream := chance.random() < 0.5)}) as connection:
        if stream:
            with connection.getresponse() as response:
                response.readline()
        else:
            time.sleep(chance.random())


def _small(folder, name, kind, sizes):
    """With the real one's tokenizer, and seeded weights."""
    kind.from_config(AutoConfig.from_pretrained(name, **sizes)).save_pretrained(folder)
    AutoTokenizer.from_pretrained(name).save_pretrained(folder)
    return folder


def _save_adapter(folder, base):
    random_pairs = LoraConfig(r=4, lora_alpha=1, init_lora_weights=False, target_modules=["q_proj", "v_proj"])
    get_peft_model(AutoModelForCausalLM.from_pretrained(base), random_pairs).save_pretrained(folder)


def soak(text, threads, requests=None, small=False):
    requests, prompts = requests or REQUESTS, prompts_in(text, 300)
    good = [_good(random.Random(at), prompts[at]) for at in range(max(1, min(DISTINCT, requests // 5)))]
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        models = {name: _small(f"{scratch}/{name}", *each) if small else each[0] for name, each in MODELS.items()}
        options = [*(f"--model={name}={each}" for name, each in models.items()), f"--cache-tokens={CACHE}"]
        _save_adapter(adapter := f"{scratch}/adapter", models["chat"])
        with uwaga_serve(threads, *options, f"--adapter=adapted={adapter}@chat") as server:
            _run(server, requests, prompts, [(*each, _reply(server, *each)) for each in good])


def _run(server, requests, prompts, good):
    def one(number):
        chance = random.Random(number)
        if number % 10 == 0:
            _hang_up(server, chance, chance.choice(prompts))
            outcome = "hung up"
        elif number % 10 == 1:
            outcome = "refused" if server.ask(*_malformed(chance, chance.choice(prompts)))[0] in (400, 404) else "wrong"
        else:
            path, body, alone = chance.choice(good)
            outcome = "same as alone" if alone is not None and _reply(server, path, body) == alone else "wrong"
        return outcome, server.process.memory_info().rss / 1e6

    start = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as pool:
        outcomes, memory = zip(*pool.map(one, range(requests)), strict=True)
    seconds, counts = time.perf_counter() - start, Counter(outcomes)
    while (figures := server.metrics())["queue_requests"] + figures["sequences_running"]:
        if time.perf_counter() > start + seconds + PATIENCE:
            break
        time.sleep(0.1)
    fifths = [max(memory[at * requests // 5 : (at + 1) * requests // 5], default=0) for at in range(5)]
    rows = [[name, f"{counts[name]:,}"] for name in ("same as alone", "refused", "hung up", "wrong")]
    rows += [[name.replace("_", " "), f"{figures[name]:,.0f}"] for name in ("preemptions", "pages_in_use")]
    rows += [["peak MB in each fifth", ", ".join(f"{each:,.0f}" for each in fifths)], ["seconds", f"{seconds:,.0f}"]]
    table([f"{requests:,} requests from {CLIENTS} clients", ""], rows)
    faults = {
        "a reply was wrong": counts["wrong"],
        "nothing was preempted": not figures["preemptions"],
        "pages are still in use": figures["pages_in_use"],
        "memory grew": max(fifths) > fifths[0] * (1 + FLAT),
    }
    if any(faults.values()):
        raise SystemExit(f"The soak failed: {'; '.join(filter(faults.get, faults))}.")
