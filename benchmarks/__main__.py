"""python -m benchmarks DATA [--only NAME]... [--rounds N] [--search] [--keep DIR], and others that --help lists"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

from benchmarks import (
    against_trainer,
    against_trl,
    agreement,
    alignment,
    characters,
    decoders,
    encoding,
    learning,
    peers,
    processes,
    recurrent,
    rewriting,
    seeded,
    serving,
    soak,
    training,
    understanding,
)
from benchmarks.runs import Bench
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
LEARNERS = {  # with what each reads
    "learn-nanogpt": (characters.race, [characters.FILE]),
    **{
        suite: (partial(learning.learn, suite), [*course.train, *course.dev, *course.test])
        for suite, course in learning.COURSES.items()
    },
    "learn-wnut": (against_trainer.wnut, against_trainer.WNUT),
    "learn-dolly": (against_trainer.dolly, against_trainer.DOLLY),
    "learn-sentiment": (alignment.sentiment, alignment.SST2),
    "learn-preferences": (alignment.preferences, [alignment.PAIRS]),
    "align-dpo": (against_trl.dpo, [against_trl.PAIRS]),
    "align-grpo": (against_trl.grpo, [against_trl.OPENINGS]),
    "train-varied": (
        against_trainer.varied,
        [file for _, files, *_ in against_trainer.VARIED.values() for file in files],
    ),
}
FILES = {  # what each suite reads from the data folder
    **{suite: ["wikitext-2/valid.txt"] for suite in DECODERS},
    **{suite: [] for suite in (*RECURRENT, *TRAINING, "long-context", "train-steps")},
    "start-up": [],
    "sharing": [],
    **{suite: [serving.FILE] for suite in ("serve", "serve-alone", "soak", "soak-small")},
    **{suite: ["ntrex/news.en", "ntrex/news.de"] for suite in TRANSLATORS},
    "summarize-int8": ["news-summaries/articles.jsonl"],
    "agreement": ["ntrex/news.en"],
    "parts": ["news-summaries/articles.jsonl"],
    "memory": ["ntrex/news.en"],
    **{suite: ["ntrex/news.en"] for suite in EMBEDDERS},
    **{suite: ["imagenet-sample/labels.csv"] for suite in CLASSIFIERS},
    "encoder-accuracy": [file for _, file, *_ in understanding.SCORED],
    "encoder-memory": ["banking77/train.csv"],
    **{suite: files for suite, (_, files) in LEARNERS.items()},
}

parser = argparse.ArgumentParser(description="Times uwaga against its peers. Run nothing else meanwhile.")
parser.add_argument("data", type=Path, help="a folder that holds the data sets that docs/speed.md names")
parser.add_argument("--only", action="append", choices=FILES)
parser.add_argument("--rounds", type=int, help="by default 2 for text to text, recurrent models and serve, else 5")
parser.add_argument("--search", action="store_true", help="also translate and summarise at half and twice each batch")
parser.add_argument("--requests", type=int, help="in the soak, or the most in a round of serve and serve-alone")
learners = parser.add_argument_group(
    "learn-*, align-* and train-varied", "The learn-* suites take hours, and run only if named."
)
learners.add_argument("--keep", type=Path, metavar="DIR", help="keep the trained folders there")
learners.add_argument("--minutes", type=float, help="the length of a timed run")
learners.add_argument("--epochs", type=float, help="the length of learn-wnut")
learners.add_argument("--rows", type=int, help="the first so many rows, in the suites that can take fewer")
learners.add_argument("--peer-pass", type=int, metavar="ROWS", help="Trainer accumulates a batch from passes so small")
arguments, threads = parser.parse_args(), machine.threads()
chosen = arguments.only or [suite for suite in FILES if not suite.startswith(("learn-", "serve-alone"))]
suites = {suite: [arguments.data / name for name in FILES[suite]] for suite in chosen}
if missing := [file for files in suites.values() for file in files if not file.exists()]:
    parser.error(f"there is no {missing[0]}; see docs/speed.md")
rounds, long_rounds = arguments.rounds or 5, arguments.rounds or 2

print(f"{TARGET.cpu}, {TARGET.isa} kernels, {threads} threads, {rounds} rounds ({long_rounds} of long suites)\n")
for suite, files in suites.items():
    texts = [file.read_text(encoding="utf-8") for file in files if suite not in LEARNERS]
    if suite in LEARNERS:
        with tempfile.TemporaryDirectory() as scratch:
            (out := (arguments.keep or Path(scratch)).resolve()).mkdir(parents=True, exist_ok=True)
            given = {name: getattr(arguments, name) for name in ("minutes", "epochs", "rows", "peer_pass", "rounds")}
            LEARNERS[suite][0](Bench(arguments.data.resolve(), out, threads, **given))
    elif suite == "start-up":
        processes.start_up(rounds)
    elif suite == "sharing":
        processes.sharing(threads, rounds)
    elif suite in ("soak", "soak-small"):
        soak.soak(*texts, threads, arguments.requests, small=suite == "soak-small")
    elif suite in ("serve", "serve-alone"):
        serving.compare(*texts, threads, long_rounds, arguments.requests, peer=suite == "serve")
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
