"""What the tasks of alignment reach, on prompts that they were not trained on."""

import random
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from statistics import fmean

import numpy as np

import uwaga
from benchmarks import peers
from benchmarks.against_trainer import ONLY_AT_THE_END
from benchmarks.against_trl import Repeat
from benchmarks.report import table
from benchmarks.runs import Run, show_commands

SST2 = [f"sst2/{part}.tsv" for part in ("train", "dev", "test")]
WRITER = "openai-community/gpt2"
JUDGE, SECOND_JUDGE = "distilbert/distilbert-base-uncased-finetuned-sst-2-english", "facebook/bart-large-mnli"
OPENING, CONTINUATION = 4, 20  # in words, and in tokens
CHOOSING, TESTED = 32, 200  # openings
LORA = ["--lora", 16]
METHODS = {  # the minutes of each, and its options
    "ppo": (15, ["--lr", 7e-4, "--kl", 0.02]),
    "grpo": (7.5, ["--lr", 5e-4, "--kl", 0.05, "--batch-size", 8, "--samples", 4]),
}

PAIRS, TESTED_SHARE = "pandalm/pairs.jsonl", 0.3
ANSWERER, ANSWER = "google/flan-t5-small", 64  # tokens
DRAWS = 4  # of each model's replies to a prompt
PLAIN = {"temperature": 1.0, "top_k": 0, "top_p": 1.0}


def _drawn(call, prompts, **options):
    """Each prompt has a seed of its own, or all their replies would follow the same random numbers."""
    with ThreadPoolExecutor(32) as pool:
        return list(
            pool.map(lambda seed, prompt: call(prompt, seed=seed, **PLAIN, **options), range(len(prompts)), prompts)
        )


def _openings(bench):
    """Of each file. None is in two of them."""
    seen = set()
    for file in SST2:
        lines = (bench.data / file).read_text(encoding="utf-8").splitlines()[1:]
        words = (line.partition("\t")[0].split() for line in lines)
        own = dict.fromkeys(" ".join(each[:OPENING]) for each in words if len(each) > OPENING)
        yield [each for each in own if each not in seen]
        seen.update(own)


def _continuations(folder, start, openings, judges):
    """The shares that each judge finds positive, the divergence of a reply, and the share of distinct bigrams."""
    replies = _drawn(uwaga.load(folder).generate, openings, max_tokens=CONTINUATION)
    texts = [opening + reply.text for opening, reply in zip(openings, replies, strict=True)]
    verdicts = judges[0].classify(texts), judges[1].classify(texts, labels=["positive", "negative"])
    shares = [fmean(best.label.lower() == "positive" for best, *_ in each) for each in verdicts]
    before = start.score(
        [start.tokenizer.encode(text) + reply.tokens for text, reply in zip(openings, replies, strict=True)]
    )
    kl = fmean(sum(reply.logprobs) - sum(own[-len(reply.tokens) :]) for reply, own in zip(replies, before, strict=True))
    bigrams = [pair for reply in replies for pair in pairwise(reply.text.split())]
    return *shares, kl, len(set(bigrams)) / max(len(bigrams), 1), texts[0]


def sentiment(bench):
    train, dev, test = _openings(bench)
    train, dev = (
        bench.table(name, [{"text": each} for each in own])
        for name, own in (("openings.jsonl", train), ("openings-dev.jsonl", dev[:CHOOSING]))
    )
    options = ["--model", WRITER, "--data", train, "--eval", dev, "--reward", f"{JUDGE}:POSITIVE"]
    options += ["--max-tokens", CONTINUATION, *LORA]
    runs = {
        task: Run(
            bench, f"learn-sentiment-{task}", "--task", task, *options, *own, "--minutes", bench.minutes or minutes
        )
        for task, (minutes, own) in METHODS.items()
    }
    judges = uwaga.load(JUDGE), uwaga.load(SECOND_JUDGE, precision="int8")
    given = uwaga.load(WRITER), test[: bench.rows or TESTED], judges
    found = {"start": _continuations(WRITER, *given)} | {
        task: _continuations(run.folder, *given) for task, run in runs.items()
    }
    rows = []
    for name, (first, second, kl, distinct, _) in found.items():
        run = runs.get(name)
        costs = [f"{run.seconds:,.0f}", f"{run.result['steps']:,}"] if run else ["", ""]
        rows.append([name, f"{first:.1%}", f"{second:.1%}", f"{kl:.2f}", f"{distinct / found['start'][3]:.0%}", *costs])
    head = ["positive", "by a second judge", "KL a reply", "distinct bigrams, of the start's", "seconds", "steps"]
    table([f"{len(given[1])} openings", *head], rows)
    print(*(f"- {name}: {each[-1]!r}" for name, each in found.items()), "", sep="\n")
    show_commands(*runs.values())


def interval(values, prompts):
    """The mean in per cent, and its 95% interval, from drawing whole prompts again."""
    _, groups = np.unique(prompts, return_inverse=True)
    sums, counts = np.bincount(groups, values), np.bincount(groups)
    draws = np.random.default_rng(0).integers(len(sums), size=(10_000, len(sums)))
    low, high = np.percentile(100 * sums[draws].sum(1) / counts[draws].sum(1), [2.5, 97.5])
    return f"{100 * np.mean(values):.1f} ({low:.1f} to {high:.1f})"


def _wins(one, other):
    """A tie is half a win."""
    return (1 + np.sign(np.subtract(one, other))) / 2


def _scores(judge, prompts, replies):
    return [label.score for (label,) in judge.classify(list(zip(prompts, replies, strict=True)))]


def _split(pairs):
    """By prompt."""
    prompts = sorted({row["prompt"] for row in pairs})
    tested = set(random.Random(0).sample(prompts, round(TESTED_SHARE * len(prompts))))
    return ([row for row in pairs if (row["prompt"] in tested) == side] for side in (False, True))


def _show_accuracy(judge, peer, pairs):
    prompts, *sides = ([row[name] for row in pairs] for name in ("prompt", "chosen", "rejected"))
    hits = {"uwaga": _wins(*(_scores(judge, prompts, side) for side in sides)), "TRL": _wins(*peer.results["scores"])}
    hits["the longer answer wins"] = _wins(*(list(map(len, side)) for side in sides))
    hits["uwaga less TRL"] = hits["uwaga"] - hits["TRL"]
    head = [f"{len(pairs)} pairs of {len(set(prompts))} prompts", "accuracy, % (95% interval by prompt)"]
    table(head, [[name, interval(own, prompts)] for name, own in hits.items()])


def _show_wins(judge, start, runs, prompts):
    asked, scores, rows = [each for each in prompts for _ in range(DRAWS)], {}, []
    for name, run in {"fine-tuned": start, **runs}.items():
        drawn = _drawn(uwaga.load(run.folder).generate, prompts, n=DRAWS, max_tokens=ANSWER)
        replies = [reply for own in drawn for reply in own]
        scores[name] = _scores(judge, asked, [reply.text or " " for reply in replies])
        wins = interval(_wins(scores[name], scores["fine-tuned"]), asked) if name in runs else ""
        length = fmean(len(reply.tokens) for reply in replies)
        rows.append([name, wins, f"{length:.0f}", f"{run.result['steps']:,}", f"{run.seconds:,.0f}"])
    table(["", "wins over the fine-tuned model, %", "tokens a reply", "steps", "seconds"], rows)


def preferences(bench):
    """No run sees the prompts that it is tested on. Only the reward model is scored on them, once, at its end."""
    pairs, tested = _split(bench.records(PAIRS, bench.rows))
    answers = dict.fromkeys((row["prompt"], row["chosen"]) for row in pairs)
    chats = bench.table("answers.jsonl", [{"prompt": prompt, "response": answer} for prompt, answer in answers])
    compared, scored = bench.table("pairs.jsonl", pairs), bench.table("tested.jsonl", tested)

    def run(task, model, data, *options):
        return Run(bench, f"learn-preferences-{task}", "--model", model, "--task", task, "--data", data, *options)

    reward = run("reward", peers.MINILM, compared, "--eval", scored, *ONLY_AT_THE_END)
    peer, judge = Repeat(bench, reward, peers.MINILM, pairs, tested), uwaga.load(reward.folder)
    _show_accuracy(judge, peer, tested)
    print(f"The reward model took {reward.seconds:,.0f} s, and TRL's {peer.seconds:,.0f} s.\n")
    start = run("seq2seq", ANSWERER, chats, "--epochs", 1)
    judged = ["--reward", reward.folder, "--max-tokens", ANSWER, "--batch-size", 16, "--minutes", bench.minutes or 4]
    runs = {"ppo": run("ppo", start.folder, chats, *judged), "dpo": run("dpo", start.folder, compared, "--lr", 1e-4)}
    _show_wins(judge, start, runs, list(dict.fromkeys(row["prompt"] for row in tested)))
    show_commands(start, reward, *runs.values())
