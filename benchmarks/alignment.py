"""What the tasks of alignment reach, on prompts that they were not trained on."""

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
CHOOSING, TESTED = 64, 300  # openings
METHODS = {"ppo": [], "grpo": []}  # with any options beyond the defaults

QA = ["qa-feedback/train.jsonl", "qa-feedback/dev.jsonl"]
ANSWERER, ANSWER = peers.SMALL, 128  # tokens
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
    options += ["--max-tokens", CONTINUATION, "--minutes", bench.minutes or 15]
    runs = {
        task: Run(bench, f"learn-sentiment-{task}", "--task", task, *options, *own) for task, own in METHODS.items()
    }
    given = uwaga.load(WRITER), test[: bench.rows or TESTED], [uwaga.load(each) for each in (JUDGE, SECOND_JUDGE)]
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


def _as_messages(row):
    roles = {"prompt": "user", "chosen": "assistant", "rejected": "assistant"}
    return {name: [{"role": role, "content": row[name]}] for name, role in roles.items()}


def _show_accuracy(judges, pairs):
    prompts, *sides = ([row[name] for row in pairs] for name in ("prompt", "chosen", "rejected"))
    hits = {name: _wins(*(_scores(judge, prompts, side) for side in sides)) for name, judge in judges.items()}
    hits["the longer answer wins"] = _wins(*(list(map(len, side)) for side in sides))
    hits["uwaga less TRL"] = hits["uwaga"] - hits["TRL"]
    head = [f"{len(pairs)} pairs of {len(set(prompts))} prompts", "accuracy, % (95% interval by prompt)"]
    table(head, [[name, interval(own, prompts)] for name, own in hits.items()])


def _show_wins(judges, start, runs, prompts):
    asked, scores, rows = [each for each in prompts for _ in range(DRAWS)], {}, []
    for name, run in {"chat": start, **runs}.items():
        drawn = _drawn(uwaga.load(run.folder).chat, prompts, n=DRAWS, max_tokens=ANSWER)
        replies = [reply for own in drawn for reply in own]
        scores[name] = [_scores(judge, asked, [reply.text for reply in replies]) for judge in judges.values()]
        wins = [
            interval(_wins(*each), asked) if name in runs else ""
            for each in zip(scores[name], scores["chat"], strict=True)
        ]
        rows.append([name, *wins, f"{fmean(len(reply.tokens) for reply in replies):.0f}", f"{run.seconds:,.0f}"])
    table(["wins over chat, %", *(f"by {name}'s reward model" for name in judges), "tokens a reply", "seconds"], rows)


def preferences(bench):
    """No run chooses its checkpoint by the pairs that it is tested on."""
    pairs, tested = bench.records(QA[0], bench.rows), bench.records(QA[1], bench.rows)
    assert {row["prompt"] for row in pairs}.isdisjoint(row["prompt"] for row in tested)
    answers = dict.fromkeys((row["prompt"], row["chosen"]) for row in pairs)
    chats = bench.table("answers.jsonl", [{"prompt": prompt, "response": answer} for prompt, answer in answers])
    prompts = bench.table(
        "questions.jsonl", [{"prompt": each} for each in dict.fromkeys(row["prompt"] for row in pairs)]
    )
    start = Run(bench, "learn-preferences-chat", "--model", ANSWERER, "--task", "chat", "--data", chats)

    def further(task, *options):
        return Run(bench, f"learn-preferences-{task}", "--model", start.folder, "--task", task, *options)

    compared = ["--data", bench.head(QA[0], bench.rows), "--eval", bench.head(QA[1], bench.rows), *ONLY_AT_THE_END]
    reward = further("reward", *compared)
    peer = Repeat(bench, reward, start.folder, list(map(_as_messages, pairs)))
    judged = ["--data", prompts, "--reward", reward.folder, "--max-tokens", ANSWER, "--minutes", bench.minutes or 30]
    runs = {"ppo": further("ppo", *judged), "dpo": further("dpo", *compared)}
    judges = {"uwaga": uwaga.load(reward.folder), "TRL": uwaga.load(peer.folder)}
    _show_accuracy(judges, tested)
    print(f"The reward model took {reward.seconds:,.0f} s, and TRL's {peer.seconds:,.0f} s.\n")
    _show_wins(judges, start, runs, list(dict.fromkeys(row["prompt"] for row in tested)))
    show_commands(start, reward, *runs.values())
