"""What `--reward` names: a reward model, a classifier and one of its labels, or a Python function."""

import hashlib
import inspect
import os
import runpy
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import torch

from uwaga.checkpoint import Checkpoint, Refit, files
from uwaga.data.names import listed
from uwaga.errors import UwagaError, real
from uwaga.evaluation.classes import Classes
from uwaga.model.adapters import Adapters
from uwaga.model.loading import started
from uwaga.tasks.judging import RAW_SCORES, flattened, said
from uwaga.text.template import Message


class Question(NamedTuple):
    messages: list[Message]
    is_text: bool  # in its row, where it may also be messages
    answer: str | None  # the right one, for a function to check a reply by

    @property
    def prompt(self) -> str | list[Message]:
        """As its row has it."""
        return str(self.messages[-1]["content"]) if self.is_text else self.messages


class Judge(NamedTuple):
    identity: str  # by which a resumed run knows it
    rewards: Callable[[Sequence[Question], Sequence[str]], list[float]]  # of a reply to each question


def judge_named(reward: Any, device: torch.device, continues: bool, answered: bool) -> Judge:
    """`continues` says that replies go on with a text, and `answered` that the data has right answers."""
    if callable(reward):
        return _function(reward, getattr(reward, "__name__", type(reward).__name__), answered)
    whole = os.path.expanduser(reward)
    name, _, part = (whole, "", "") if os.path.exists(whole) else whole.partition(":")
    if name.endswith(".py") and not os.path.isdir(name):
        return _function(_defined(name, part), part, answered)
    try:
        return _model(name if part else reward, part, device, continues)
    except UwagaError as error:
        raise UwagaError(f"--reward {reward}: {error}") from None


def _model(name: str | os.PathLike[str], label: str, device: torch.device, continues: bool) -> Judge:
    source = Checkpoint(name)
    if not (head := source.config.head) or head.kind != "classify" or source.config.image:
        raise UwagaError("this model does not score texts; give a reward model, a classifier or FILE.py:FUNCTION")
    scores_pairs = head.outputs == 1 and not label
    source = Refit(source, RAW_SCORES, {files.SENTENCE: None}) if scores_pairs else source
    model = started(lambda: Adapters(source), "auto", device, torch.get_num_threads(), None, None, None)
    weights = torch.cat([each.float() for each in source.blocks("head.weight")])
    digest = hashlib.blake2b(weights.numpy().tobytes(), digest_size=8).hexdigest()
    classes = Classes(model.labels)
    if not label and head.outputs > 1:
        raise UwagaError(
            f"say which of its labels to reward, as in {name}:{model.labels[-1]}; it has {listed(model.labels)}"
        )
    wanted = classes.meant(label, "the label") if label else 0

    def read(question: Question, reply: str) -> Any:
        if scores_pairs:
            return [*question.messages, said("assistant", reply)]
        return flattened(question.messages) + reply if continues else reply or " "

    def rewards(questions: Sequence[Question], replies: Sequence[str]) -> list[float]:
        found = model.classify(list(map(read, questions, replies)))
        return [next(each.score for each in own if classes.predicted(each.label) == wanted) for own in found]

    return Judge(f"the model {digest}:{model.labels[wanted]}", rewards)


def _defined(file: str, name: str) -> Callable[..., Any]:
    if not os.path.isfile(file):
        raise UwagaError(f"--reward names the file {file}, which does not exist")
    with _blamed(f"the reward's file {file}"):
        defined = runpy.run_path(file)
    if not callable(function := defined.get(name)):
        known = [key for key, each in defined.items() if inspect.isfunction(each)]
        raise UwagaError(f"give --reward as {file}:FUNCTION, with one of that file's functions; it has {listed(known)}")
    return function  # type: ignore[no-any-return]


def _function(function: Callable[..., Any], name: str, answered: bool) -> Judge:
    checks = False
    with suppress(ValueError):  # it is built in, and has no signature
        signature = inspect.signature(function)
        checks = "answer" in signature.parameters and answered
        try:
            signature.bind("", "", **({"answer": ""} if checks else {}))
        except TypeError:
            raise UwagaError(
                f"the reward function {name} must take (prompt, reply), or (prompt, reply, answer) if the data has a "
                f"column of answers, which --column answer=NAME names; it takes {signature}"
            ) from None

    def reward(question: Question, reply: str) -> float:
        with _blamed(f"for the reply {reply!r:.60}, the reward function {name}"):
            given = function(question.prompt, reply, **({"answer": question.answer} if checks else {}))
            given = given.item() if hasattr(given, "item") else given
        return real(f"what the reward function {name} returns", float(given) if isinstance(given, bool) else given)

    return Judge(f"the function {name}", lambda questions, replies: list(map(reward, questions, replies)))


@contextmanager
def _blamed(what: str) -> Iterator[None]:
    """For the user's own code."""
    try:
        yield
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        where = "" if isinstance(error, SyntaxError) else f" ({place.filename}, line {place.lineno})"
        raise UwagaError(f"{what} raised {type(error).__name__}: {error}{where}") from error
