"""Has a task turn a dataset into a corpus, says what was cut or dropped, and parts off the held-out slice."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from uwaga.errors import UwagaError
from uwaga.progress import note, progress
from uwaga.text.long import in_pieces, runs
from uwaga.training import corpus
from uwaga.training.corpus import Corpus, Entry, Rows, Stored, Windows
from uwaga.training.corpus_folder import digest_of, made_once
from uwaga.training.dataset import Dataset, Record, content_of, texts_in
from uwaga.training.holding_out import MOST_TOKENS, held_count, held_rows
from uwaga.training.objectives.task import Dropped, Task, TextTask
from uwaga.training.spelling import Losses


def examples_of(task: Task, train: Dataset, scored: Dataset | None, seed: int, folder: Path) -> tuple[Stored, Stored]:
    """Those to train on, and those to judge by."""
    own = _corpus(task, train, seed, folder, "train")
    if scored:
        return _whole(task, train, own), all_examples(task, scored, seed, folder, "eval")
    if isinstance(task, TextTask) and train.is_one_text:
        cut = own.length - held_count(own.length, MOST_TOKENS) - task.overlap
        return _windows(task, train, own, range(cut)), _windows(task, train, own, range(cut, own.length))
    held = held_rows(own.prompts, own.strata, least=1 if task.splits else 2)  # one alone would have no negative
    if held.all():
        only = "usable example" if len(held) == 1 else f"prompt or text for its {len(held):,} examples"
        raise UwagaError(f"{train.name} has only one {only}, so none can be held out; give more, or --eval")
    note(f"Held out of {train.name}, to judge the run: {held.sum():,} of {len(held):,} examples.")
    return Rows(own, ~held), Rows(own, held)


def all_examples(task: Task, data: Dataset, seed: int, folder: Path, kind: str) -> Stored:
    return _whole(task, data, _corpus(task, data, seed, folder, kind))


def _whole(task: Task, data: Dataset, stored: Corpus) -> Stored:
    if isinstance(task, TextTask) and data.is_one_text:
        return _windows(task, data, stored, range(stored.length))
    return Rows(stored)


def _windows(task: TextTask, data: Dataset, stored: Corpus, stretch: range) -> Windows:
    if len(stretch) <= task.overlap:
        raise UwagaError(f"{data.name} is too short to learn from; give a longer text")
    return Windows(stored, stretch, task.room, task.overlap, task.size)


def _corpus(task: Task, data: Dataset, seed: int, folder: Path, kind: str) -> Corpus:
    source, setup = task.source, task.setup
    model = (source.settings.values, sorted(source.side_files.items()))
    options = (task.name, task.limit, task.terms.get("max_tokens"), setup.languages, setup.data.columns, seed)
    contents = (setup.data.survey.digest, data.survey.digest, data.is_one_text)
    return Corpus(made_once(folder, kind, (model, options, contents), _Writing(task, data, seed).write))


class _Writing:
    def __init__(self, task: Task, data: Dataset, seed: int) -> None:
        self._task, self._data, self._seed = task, data, seed
        self._losses = None if task.source.config.image else Losses(task.speller.tokenizer)
        self._counts, self._first = Counter[str](), dict[str, str]()  # by what befell a row

    def write(self, folder: Path) -> None:
        task, name = self._task, self._data.name
        entries = self._runs(task) if isinstance(task, TextTask) and self._data.is_one_text else self._entries()
        count = corpus.write(folder, entries)
        told = [f"{rows:,} {fate} (first: {self._first[fate]})" for fate, rows in self._counts.items()]
        if not count:
            raise UwagaError(f"{name} leaves nothing to learn from: {'; '.join(told) or 'it is blank'}")
        for each in told:
            note(f"Rows of {name}: {each}.")
        if self._losses:
            self._losses.report(name)

    def _runs(self, task: TextTask) -> Iterator[Entry]:
        pieces = (piece for record in self._records(by_line=True) for piece in in_pieces(record.values["text"]))
        opening = task.opening
        for run in filter(None, runs(task.speller.ids, pieces)):
            yield Entry([opening + run])
            opening = []

    def _entries(self) -> Iterator[Entry]:
        task, strata = self._task, {label: at for at, label in enumerate(self._data.survey.labels)}
        for values, where, fault in self._records():
            if fault:
                self._tell("dropped as broken", f"{where}: {fault}")
                continue
            try:
                examples = list(task.examples(values))
            except Dropped as dropped:
                self._tell(f"dropped {dropped.args[0]}", ": ".join((where, *dropped.args[1:])))
                continue
            except UwagaError as error:
                raise UwagaError(f"{where}: {error}") from None
            if any(example.cut for example in examples):
                self._tell(f"cut to the --max-length of {task.limit:,} tokens", where)
            prompt = int(digest_of(self._seed, content_of(task.prompt(values)))[:15], 16)
            for parts, _ in examples:
                yield Entry(parts, task.size(parts), prompt, strata.get(values.get("label", ""), 0))

    def _records(self, by_line: bool = False) -> Iterator[Record]:
        with progress("Tokenising", self._data.survey.rows, " pieces" if by_line else " rows") as advance:
            for record in self._data.records():
                for role, text in texts_in(record):
                    if self._losses:
                        for each in text.splitlines() if by_line else [text]:
                            self._losses.see(each, role in self._task.writes)
                yield record
                advance(1)

    def _tell(self, fate: str, where: str) -> None:
        self._counts[fate] += 1
        self._first.setdefault(fate, where)
