"""What `uwaga train` reaches in a given time with its default settings, on data that chose nothing."""

from typing import NamedTuple

import uwaga
from benchmarks import characters, peers
from benchmarks.report import table
from benchmarks.runs import Run, show_commands


class Course(NamedTuple):
    starts: list[str]  # the options of each run
    minutes: float
    train: list[str]
    dev: list[str]  # with none, the run holds out a slice
    test: list[str]
    metric: str
    languages: tuple[str, str] | None = None


MULTI30K = [[f"multi30k/{part}.en", f"multi30k/{part}.de"] for part in ("train", "val", "test_2016_flickr")]
TATOEBA = [[f"tatoeba-en-pl/{part}.tsv"] for part in ("train", "dev", "test")]
BANKING77 = [["banking77/train.csv"], [], ["banking77/test.csv"]]
SST2 = [["sst2/train.tsv"], [], ["sst2/dev.tsv"]]
CIFAR = [["cifar10/train"], [], ["cifar10/test"]]
COURSES = {
    "learn-shakespeare": Course([characters.START], 15, [characters.FILE], [], [], characters.METRIC),
    "learn-multi30k": Course(["--preset transformer-tiny"], 20, *MULTI30K, "bleu"),
    "learn-tatoeba": Course(["--preset transformer-tiny", "--preset lstm-tiny"], 20, *TATOEBA, "bleu", ("en", "pl")),
    "learn-banking77": Course([f"--model {peers.MINILM}"], 3, *BANKING77, "accuracy"),
    "learn-sst2": Course(["--model distilbert/distilbert-base-uncased"], 5, *SST2, "accuracy"),
    "learn-cifar": Course([f"--model {peers.SWIN}"], 10, *CIFAR, "accuracy"),
}


def learn(name, bench):
    course, runs, rows, signature = COURSES[name], [], [], None
    train, dev, test = ([bench.data / file for file in part] for part in (course.train, course.dev, course.test))
    if course.metric == characters.METRIC:
        train, test = ([part] for part in characters.parts(bench))
    languages = dict(zip(("source", "target"), course.languages or (), strict=False))
    options = ["--data", *train, *(["--eval", *dev] if dev else [])]
    options += [word for role, code in languages.items() for word in (f"--{role}", code)]
    for start in map(str.split, course.starts):
        model = start[1].rpartition("/")[2]
        runs.append(
            run := Run(bench, f"{name}-{model}", *start, *options, "--minutes", bench.minutes or course.minutes)
        )
        if course.metric == characters.METRIC:
            score = f"{characters.our_loss(run.folder, *test):.3f}"
        else:
            scores = uwaga.evaluate(run.folder, test if len(test) > 1 else test[0], **languages)
            score, signature = f"{scores[course.metric]:.2f}", scores.get("bleu_signature")
        lengths = [f"{run.result['steps']:,}", f"{run.result['epochs']:.2f}"]
        rows.append([model, f"**{score}**", f"{run.seconds:,.1f}", *lengths, f"{run.peak:,.0f}"])
    table([name, course.metric, "seconds", "steps", "epochs", "peak MB"], rows)
    if signature:
        print(f"sacrebleu: `{signature}`\n")
    show_commands(*runs)
