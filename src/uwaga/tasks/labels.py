"""A checkpoint's labels, and how its logits become their scores."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from uwaga.errors import UwagaError
from uwaga.families import Settings
from uwaga.results import Label
from uwaga.tasks.encoding import Floats

Activation = Callable[[Floats], Floats]


def softmax(logits: Floats) -> Floats:
    powers: Floats = np.exp(logits - logits.max(-1, keepdims=True))
    powers /= powers.sum(-1, keepdims=True)
    return powers


def sigmoid(logits: Floats) -> Floats:
    return np.asarray(np.exp(-np.logaddexp(0, -logits)))


def identity(logits: Floats) -> Floats:
    return logits


def activation(path: object, known: Mapping[str, Activation], where: str) -> Activation:
    """sentence-transformers names one by the path of its class in torch."""
    if not str(path).startswith("torch.") or (name := str(path).rpartition(".")[2]) not in known:
        raise UwagaError(
            f"{where} has the activation {path!r:.80}, which is not supported; supported: {', '.join(known)}"
        )
    return known[name]


def read_labels(settings: Settings, count: int) -> tuple[str, ...]:
    """In the order of their ids, which files write as numbers or as strings, and in any order."""
    by_id, by_name = (each if isinstance(each := settings.get(key), dict) else {} for key in ("id2label", "label2id"))
    pairs = [*((at, name) for name, at in by_name.items()), *by_id.items()]
    named = {str(at): str(name) for at, name in pairs if name != f"LABEL_{at}"}
    return tuple(named.get(str(at), f"LABEL_{at}") for at in range(count))


def stated_activation(settings: Settings, sentence: Mapping[str, Any], outputs: int) -> Activation:
    """`sentence` is the contents of config_sentence_transformers.json."""
    older = each.get("activation_fn") if isinstance(each := settings.get("sentence_transformers"), dict) else None
    path = sentence.get("activation_fn") or older or settings.get("sbert_ce_default_activation_function")
    if outputs == 1 and path:
        return activation(path, {"Identity": identity, "Sigmoid": sigmoid, "Tanh": np.tanh}, "the cross-encoder")
    if (problem := settings.get("problem_type")) == "regression":
        return identity
    return sigmoid if outputs == 1 or problem == "multi_label_classification" else softmax


def best_first(names: Sequence[str], scores: Floats, top: int | None) -> list[Label]:
    order = np.argsort(-scores, kind="stable")[:top]
    return [Label(names[at], score) for at, score in zip(order.tolist(), scores[order].tolist(), strict=True)]
