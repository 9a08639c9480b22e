"""python -m benchmarks DATA [--only NAME]... [--rounds N] [--search]"""

import argparse
from pathlib import Path

from benchmarks import (
    agreement,
    decoders,
    encoding,
    peers,
    processes,
    recurrent,
    rewriting,
    seeded,
    training,
    understanding,
)
from uwaga import machine
from uwaga.ops.cpu.target import TARGET

DECODERS = {
    "small-int8": (peers.SMALL, "int8"),
    "small-bfloat16": (peers.SMALL, "bfloat16"),
    "gpt2-int8": ("openai-community/gpt2", "int8"),
    "gpt2-bfloat16": ("openai-community/gpt2", "bfloat16"),
    "1b-int8": ("1b", "int8"),
}
RECURRENT = {
    f"{model.partition('-')[0]}-{precision}": (model, precision)
    for model in seeded.LARGE
    for precision in ("int8", "bfloat16", "float32")
}
TRAINING = {"train-recurrent": (seeded.LARGE, 4), "train-recurrent-small": (seeded.SMALL, 16)}  # with the batch
TRANSLATORS = {"translate-int8": "int8", "translate-float32": "float32"}
EMBEDDERS = {
    f"{name}-{work}": (compare, model, precision)
    for name, model in (("minilm", peers.MINILM), ("bert", peers.BERT))
    for work, compare, precision in (
        *((precision, encoding.sentences, precision) for precision in ("int8", "bfloat16", "float32")),
        ("one", encoding.one_sentence, "int8"),
        ("passages", encoding.passages, "int8"),
    )
}
CLASSIFIERS = {"vit-int8": peers.VIT, "swin-int8": peers.SWIN}
FILES = {  # what each suite reads from the data folder
    **{suite: ["wikitext-2/valid.txt"] for suite in DECODERS},
    **{suite: [] for suite in (*RECURRENT, *TRAINING, "long-context", "train-steps")},
    "start-up": [],
    "sharing": [],
    **{suite: ["ntrex/news.en", "ntrex/news.de"] for suite in TRANSLATORS},
    "summarize-int8": ["news-summaries/articles.jsonl"],
    "agreement": ["ntrex/news.en"],
    "parts": ["news-summaries/articles.jsonl"],
    "memory": ["ntrex/news.en"],
    **{suite: ["ntrex/news.en"] for suite in EMBEDDERS},
    **{suite: ["imagenet-sample/labels.csv"] for suite in CLASSIFIERS},
    "encoder-accuracy": [file for _, file, *_ in understanding.SCORED],
    "encoder-memory": ["banking77/train.csv"],
}

parser = argparse.ArgumentParser(description="Times uwaga against its peers. Run nothing else meanwhile.")
parser.add_argument("data", type=Path, help="a folder that holds the data sets that docs/speed.md names")
parser.add_argument("--only", action="append", choices=FILES)
parser.add_argument("--rounds", type=int, help="by default 2 for text to text and serving recurrent models, else 5")
parser.add_argument("--search", action="store_true", help="also translate and summarise at half and twice each batch")
arguments, threads = parser.parse_args(), machine.threads()
suites = {suite: [arguments.data / name for name in FILES[suite]] for suite in arguments.only or FILES}
if missing := [file for files in suites.values() for file in files if not file.is_file()]:
    parser.error(f"there is no {missing[0]}; see docs/speed.md")
rounds, long_rounds = arguments.rounds or 5, arguments.rounds or 2

print(f"{TARGET.cpu}, {TARGET.isa} kernels, {threads} threads, {rounds} rounds ({long_rounds} of long suites)\n")
for suite, files in suites.items():
    texts = [file.read_text(encoding="utf-8") for file in files]
    if suite == "start-up":
        processes.start_up(rounds)
    elif suite == "sharing":
        processes.sharing(threads, rounds)
    elif suite in TRAINING:
        recurrent.training(*TRAINING[suite], threads, rounds)
    elif suite == "train-steps":
        training.compare(threads, rounds)
    elif suite == "long-context":
        recurrent.long_context(threads, long_rounds)
    elif suite in ("agreement", "parts"):
        (agreement.translations if suite == "agreement" else agreement.summaries)(*texts, threads)
    elif suite == "encoder-accuracy":
        understanding.accuracy(arguments.data, threads)
    elif suite == "encoder-memory":
        understanding.memory("int8", *files)
    else:
        peers.install()
        if suite in DECODERS:
            decoders.compare(*DECODERS[suite], *texts, threads, rounds)
        elif suite in RECURRENT:
            decoders.compare_recurrent(*RECURRENT[suite], threads, long_rounds)
        elif suite in TRANSLATORS:
            rewriting.translate(TRANSLATORS[suite], *texts, threads, long_rounds, arguments.search)
        elif suite in EMBEDDERS:
            compare, *which = EMBEDDERS[suite]
            compare(*which, *texts, threads, rounds)
        elif suite in CLASSIFIERS:
            encoding.images(CLASSIFIERS[suite], "int8", *files, threads, rounds)
        elif suite == "summarize-int8":
            rewriting.summarize("int8", *texts, threads, long_rounds, arguments.search)
        else:
            rewriting.memory("int8", *texts, threads)
