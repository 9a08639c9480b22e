"""What a sentence-transformers folder does after its encoder (Reimers and Gurevych 2019): pool, project, normalise."""

import io
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import safetensors.torch
import torch

from uwaga.checkpoint import files
from uwaga.errors import UwagaError, whole
from uwaga.tasks.encoding import Floats
from uwaga.tasks.labels import Activation, activation, identity, sigmoid

Step = Callable[[Floats], Floats]  # on one vector, so that no result depends on its batch mates
Files = Mapping[str, bytes]


def _weighted_mean(rows: Floats, first: int) -> Floats:
    weights = np.arange(first + 1, first + 1 + len(rows), dtype=np.float32)
    return np.asarray((rows * weights[:, None]).sum(0) / weights.sum())


POOLING: dict[str, Callable[[Floats, int], Floats]] = {  # of a passage's rows, and the position of the first
    "cls": lambda rows, _: rows[0].copy(),  # a view would keep all the rows alive
    "max": lambda rows, _: rows.max(0),
    "mean": lambda rows, _: np.add.reduce(rows) / len(rows),
    "mean_sqrt_len_tokens": lambda rows, _: np.add.reduce(rows) / math.sqrt(len(rows)),
    "weightedmean": _weighted_mean,
    "lasttoken": lambda rows, _: rows[-1].copy(),
}
OLDER_POOLING = ("cls_token", "max_tokens", "mean_tokens", "mean_sqrt_len_tokens", "weightedmean_tokens", "lasttoken")
ACTIVATIONS: dict[str, Activation] = {
    "Identity": identity,
    "Tanh": np.tanh,
    "Sigmoid": sigmoid,
    "ReLU": lambda x: np.maximum(x, 0),
    "SiLU": lambda x: x * sigmoid(x),
    "GELU": lambda x: x * np.array([1 + math.erf(each) for each in (x / math.sqrt(2)).tolist()], np.float32) / 2,
}
KINDS = ("Transformer", "Pooling", "Dense", "LayerNorm", "Dropout", "Normalize")


@dataclass(frozen=True)
class Recipe:
    width: int  # of the result
    limit: int  # the most tokens in a passage
    pooling: tuple[str, ...] = ("mean",)
    pools_prompt: bool = True
    steps: tuple[Step, ...] = ()
    lower_case: bool = False
    prompts: Mapping[str, str] = field(default_factory=dict)
    default_prompt: str = ""
    similarity: str = "cosine"


def unit(vector: Floats) -> Floats:
    return vector / max(math.sqrt(vector.dot(vector)), 1e-12)


def read_recipe(side_files: Files, plain: Recipe) -> Recipe:
    """`plain` is for a folder that has no modules of its own."""
    modules = files.modules(side_files[files.MODULES]) if files.MODULES in side_files else []
    kinds, model = [module.kind for module in modules], files.parse_side(side_files, files.SENTENCE)
    if not modules or (kinds == ["Transformer"] and model.get("model_type") == "CrossEncoder"):
        return plain
    if unknown := [kind for kind in kinds if kind not in KINDS]:
        raise UwagaError(
            f"{files.MODULES} has {unknown[0]:.100}, which is not supported; supported: {', '.join(KINDS)}"
        )
    if kinds[:2] != ["Transformer", "Pooling"] or set(kinds[:2]) & set(kinds[2:]) or modules[0].path:
        raise UwagaError(f"{files.MODULES} must start with the folder's own Transformer and one Pooling")
    recipe = _pooling(_config(side_files, modules[1]), _transformer(side_files, plain))
    for module in modules[2:]:
        recipe = _step(side_files, module, recipe)
    if model.get("truncate_dim") is not None:
        width = min(whole(f"{files.SENTENCE}'s truncate_dim", model["truncate_dim"], 1), recipe.width)
        recipe = replace(recipe, width=width)
    prompts, default = model.get("prompts") or {}, model.get("default_prompt_name")
    if not isinstance(prompts, dict) or not (default is None or str(default) in prompts):
        raise UwagaError(f"{files.SENTENCE} should have prompts by name, with its default_prompt_name among them")
    prompts = {name: str(text or "") for name, text in prompts.items()}
    similarity = str(model.get("similarity_fn_name") or plain.similarity)
    return replace(recipe, prompts=prompts, default_prompt=prompts.get(default, ""), similarity=similarity)


def _transformer(side_files: Files, recipe: Recipe) -> Recipe:
    """Older saves state the limit here, and newer ones as the tokenizer's."""
    stated = files.parse_side(side_files, files.SENTENCE_BERT)
    if (output := stated.get("module_output_name", "token_embeddings")) != "token_embeddings":
        raise UwagaError(f"{files.SENTENCE_BERT} asks for {output!r:.60}; only token_embeddings is supported")
    limit = stated.get("max_seq_length") or files.parse_side(side_files, "tokenizer_config.json").get(
        "model_max_length"
    )
    if limit is not None and not (isinstance(limit, int | float) and limit >= recipe.limit):
        recipe = replace(recipe, limit=whole("the checkpoint's max_seq_length", limit, 4))
    return replace(recipe, lower_case=bool(stated.get("do_lower_case")))


def _pooling(stated: Mapping[str, Any], recipe: Recipe) -> Recipe:
    flagged = [mode for mode, older in zip(POOLING, OLDER_POOLING, strict=True) if stated.get(f"pooling_mode_{older}")]
    named = stated.get("pooling_mode") or flagged or "mean"
    modes = tuple(map(str, named if isinstance(named, list) else [named]))
    if not POOLING.keys() >= set(modes):
        raise UwagaError(f"the pooling_mode {named!r:.80} is not supported; supported: {', '.join(POOLING)}")
    pools_prompt = bool(stated.get("include_prompt", True))
    return replace(recipe, width=recipe.width * len(modes), pooling=modes, pools_prompt=pools_prompt)


def _step(side_files: Files, module: files.Module, recipe: Recipe) -> Recipe:
    stated = _config(side_files, module) if module.kind == "Dense" or module.config in side_files else {}
    for key in ("module_input_name", "module_output_name"):
        if stated.get(key) not in (None, "sentence_embedding"):
            raise UwagaError(f"{module.config} has the {key} {stated[key]!r:.60}; only sentence_embedding is supported")
    if module.kind == "Dense":
        width = whole(f"{module.config}'s out_features", stated.get("out_features"), 1)
        return replace(
            recipe, width=width, steps=(*recipe.steps, _dense(side_files, module, stated, width, recipe.width))
        )
    if module.kind == "LayerNorm":
        gain, bias = _weights(side_files, module, dict.fromkeys(("norm.weight", "norm.bias"), (recipe.width,))).values()
        return replace(recipe, steps=(*recipe.steps, lambda x: (x - x.mean()) / np.sqrt(x.var() + 1e-5) * gain + bias))
    return replace(recipe, steps=(*recipe.steps, unit)) if module.kind == "Normalize" else recipe


def _dense(side_files: Files, module: files.Module, stated: Mapping[str, Any], outputs: int, inputs: int) -> Step:
    activate = activation(stated.get("activation_function", "torch.nn.Tanh"), ACTIVATIONS, module.config)
    shapes: dict[str, tuple[int, ...]] = {"linear.weight": (outputs, inputs)}
    if stated.get("bias", True):
        shapes["linear.bias"] = (outputs,)
    if (residual := stated.get("use_residual")) and inputs != outputs:
        shapes["residual.weight"] = (outputs, inputs)
    weights = _weights(side_files, module, shapes)

    def dense(vector: Floats) -> Floats:
        """`vecdot` takes the rows one by one, where a matrix product would wake the threads of BLAS."""
        result = activate(np.vecdot(weights["linear.weight"], vector) + weights.get("linear.bias", 0))
        if residual:
            result = result + (vector if inputs == outputs else np.vecdot(weights["residual.weight"], vector))
        return result

    return dense


def _weights(side_files: Files, module: files.Module, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Floats]:
    if (name := next((name for name in module.weights if name in side_files), None)) is None:
        raise UwagaError(f"{module.weights[0]} is missing; copy or download the checkpoint again")
    try:
        if name.endswith(".safetensors"):
            tensors = safetensors.torch.load(side_files[name])
        else:
            tensors = torch.load(io.BytesIO(side_files[name]), "cpu", weights_only=True)
        arrays = {key: tensor.detach().float().contiguous().numpy() for key, tensor in tensors.items()}
    except Exception as error:  # the readers raise nothing narrower
        raise UwagaError(f"{name} is cut off, damaged or holds more than tensors; download it again") from error
    if (found := {key: array.shape for key, array in arrays.items()}) != shapes:
        raise UwagaError(f"{name} does not fit the modules before it: it has {found!s:.200}, not {shapes}")
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise UwagaError(f"{name} holds NaN or infinity; download it again")
    return {key: arrays[key] for key in shapes}


def _config(side_files: Files, module: files.Module) -> dict[str, Any]:
    if module.config not in side_files:
        raise UwagaError(f"{module.config} is missing; copy or download the checkpoint again")
    return files.parse_side(side_files, module.config)
