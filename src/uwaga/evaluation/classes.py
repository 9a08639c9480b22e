"""Accuracy and macro F1 of a model's best label, for texts, pairs and images."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Any

from uwaga.data import Row, Table
from uwaga.data.names import FIRST_NAMES, IMAGE_NAMES, LABEL_NAMES, SECOND_NAMES, TEXT_NAMES, listed
from uwaga.data.pictures import image_in
from uwaga.errors import UwagaError
from uwaga.evaluation.task import Example, Examples, Scores, Task

if TYPE_CHECKING:
    from uwaga.model import Model


class Classes:
    """Tells which class a label in the data means. Classes are counted by id, since two may share a name."""

    def __init__(self, names: Sequence[str], used: Iterable[str] = ()) -> None:
        """If the labels `used` cut names short, "maillot" may be either "maillot" or "maillot, tank suit"."""
        self.names = names
        only_whole = set(map(_loosely, names)).issuperset(map(_loosely, used))
        spellings: list[Callable[[str], Iterable[str]]] = [
            lambda name: [name] if only_whole else [name, name.partition(",")[0]],
            lambda name: name.split(","),  # ImageNet has "tiger shark, Galeocerdo cuvieri"
        ]
        self._ids = self._table(lambda name: [name], str)
        self._tables = [(spell, self._table(parts, spell)) for spell in (str.strip, _loosely) for parts in spellings]

    def meant(self, label: str, where: str) -> int:
        """By its name, in any case; or else by its id."""
        for spell, table in self._tables:
            if len(found := table.get(spell(label), [])) == 1:
                return found[0]
            if found:
                raise UwagaError(
                    f"{where}: {label!r:.60} names the classes {' and '.join(map(str, found))}; "
                    "give the labels as ids, with --column label=NAME"
                )
        digits = label.strip().removesuffix(".0")
        if digits.isdecimal() and len(digits) < 9 and int(digits) < len(self.names):
            return int(digits)
        raise UwagaError(
            f"{where}: the label {label!r:.60} is not one of {listed(self.names)}, or an id from 0 to "
            f"{len(self.names) - 1}; rename it, or choose a model or --labels to match"
        )

    def predicted(self, label: str) -> int:
        """A result holds the very string that is in the model's labels, which tells two equal names apart."""
        found = self._ids[label]
        if len(found) > 1 and len(found := [at for at in found if self.names[at] is label]) != 1:
            raise UwagaError(f"the model has several classes named {label!r:.60}; rename them in its config.json")
        return found[0]

    def _table(self, parts: Callable[[str], Iterable[str]], spell: Callable[[str], str]) -> dict[str, list[int]]:
        table: dict[str, list[int]] = {}
        for at, name in enumerate(self.names):
            for spelling in set(map(spell, parts(name))):
                table.setdefault(spelling, []).append(at)
        return table


def accuracy_and_f1(pairs: Iterable[tuple[int, int]]) -> Scores:
    """Of right and predicted classes. F1 is averaged over the classes that occur as either, as in scikit-learn."""
    seen, hits, count = Counter[int](), Counter[int](), 0
    for right, predicted in pairs:
        count += 1
        seen.update((right, predicted))
        hits[right] += right == predicted
    f1 = sum(2 * hits[each] / times for each, times in seen.items()) / len(seen)
    return {"examples": count, "accuracy": 100 * hits.total() / count, "macro_f1": 100 * f1}


def run(model: "Model", examples: Examples, labels: Any = None, template: str | None = None) -> Scores:
    labels = list(labels) if isinstance(labels, Iterable) and not isinstance(labels, str) else labels
    classify: Callable[..., Any] = partial(model.classify, labels=labels, template=template, top=1)
    classify(iter(())).close()  # refuses wrong options before they are used here
    classes = Classes(model.labels if labels is None else labels, (each.references[0] for each in examples))
    if len(classes.names) < 2:
        raise UwagaError("accuracy needs at least two labels; give more --labels, or another model")

    def right(example: Example) -> int:
        if len(example.references) > 1:
            raise UwagaError(f"{example.where}: {listed(example.references)} are several labels; give each row one")
        return classes.meant(example.references[0], example.where)

    for example in examples:
        right(example)
    with closing(examples.answered(classify, "Classifying")) as answered:
        return accuracy_and_f1((right(example), classes.predicted(best.label)) for example, (best,) in answered)


def _loosely(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").split())


def _reads_text(model: "Model") -> bool:
    return model.config.image is None and "classify" in model.tasks and len(model.labels) > 1


def _reads_images(model: "Model") -> bool:
    return model.config.image is not None and "classify" in model.tasks


def _image(row: Row, columns: Sequence[str], table: Table) -> object:
    return image_in(row, columns[0], table.folder)


PAIR = {"text": FIRST_NAMES, "pair": SECOND_NAMES}
TASKS = [
    Task("classify", {"text": TEXT_NAMES, "label": LABEL_NAMES}, ("labels", "template"), _reads_text, run),
    Task("classify", {**PAIR, "label": LABEL_NAMES}, (), _reads_text, run),
    Task("classify", {"image": IMAGE_NAMES, "label": LABEL_NAMES}, (), _reads_images, run, _image),
]
