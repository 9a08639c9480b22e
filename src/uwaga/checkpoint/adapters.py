"""LoRA adapters over a checkpoint: adding one to its network, saving it in PEFT's format, and merging it."""

import copy
import json
import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from uwaga.checkpoint import files, writing
from uwaga.checkpoint.adapters_fitting import Site, sites, spelled
from uwaga.checkpoint.adapters_format import CLASSES, WRAPPER, Factors, changes_between, fingerprint
from uwaga.checkpoint.reading import Checkpoint, Origin, tied_roles
from uwaga.errors import UwagaError, whole
from uwaga.nn import Stack
from uwaga.nn.lora import Layers, Lora, Pair, layers_of, linears
from uwaga.nn.mamba import Mamba
from uwaga.ops.runner import Weights

log = logging.getLogger("uwaga")

MAX_RANK = 1024
SCALE = 2.0  # alpha / rank


def attach(
    source: Checkpoint,
    network: Stack,
    rank: int,
    seed: int,
    targets: Sequence[str] | None = None,
    also: Collection[str] = (),
) -> None:
    """Makes a network ready to train: only its pairs and the parameters in `also` get gradients.

    `targets` are the last parts of modules' names in the checkpoint, such as q_proj. A source that is an adapter keeps
    its own pairs. A frozen matrix with pairs is kept in bfloat16 from now on, if that changes none of its values.
    """
    _origin(source)
    if adapter := source.adapter:
        if targets is not None:
            raise UwagaError(f"{adapter.folder} is an adapter, so its targets are settled; leave them out")
        if rank and rank != adapter.rank:
            log.warning("%s is an adapter of rank %s, and goes on at that rank.", adapter.folder, adapter.rank)
        layers = copy.deepcopy(source.layers)
    else:
        layers = _fresh(_targeted(source, targets), whole("the rank of LoRA", rank, 1, MAX_RANK), seed)
    install(network, layers, {*also, *source.replaced})
    for name in layers:
        weight = network.get_parameter(f"{name}.weight")
        if not weight.requires_grad and (narrow := weight.data.bfloat16()).to(weight.dtype).equal(weight.data):
            weight.data = narrow


def install(network: Stack, layers: Layers, trained: Collection[str]) -> None:
    """Puts pairs beside a network's matrices, and freezes all of its own parameters but those in `trained`."""
    parameters, modules = dict(network.named_parameters()), linears(network)
    if unknown := set(trained) - parameters.keys():
        raise UwagaError(f"the network has no parameter {min(unknown)}")
    for name, parameter in parameters.items():
        parameter.requires_grad_(name in trained)
    for name, lora in layers.items():
        modules[name].lora = lora.to(modules[name].weight.device)


def save(folder: Path, source: Checkpoint, network: Stack) -> None:
    """Saves the network's pairs, and each module that has a parameter which is trained, or is not the base's."""
    trained = [name for name, parameter in network.named_parameters() if parameter.requires_grad]
    write(folder, source, layers_of(network), lambda name: iter([network.get_parameter(name).detach().cpu()]), trained)


def write(folder: Path, source: Checkpoint, layers: Layers, weights: Weights, changed: Collection[str] = ()) -> None:
    """The same, from pairs and weights. `changed` names parameters."""
    origin, factors = _origin(source), _factors(source, layers)
    if folder.resolve() == origin.folder.resolve():
        raise UwagaError(f"{folder} holds the adapter's base, which saving would replace; choose another folder")
    modules, tensors = _whole_modules(source, weights, {*changed, *source.replaced}, factors)
    for module, (down, up, _) in factors.items():
        for kind in ("weight", "bias"):
            if f"{module}.{kind}" in tensors:  # PEFT keeps an adapted module's own tensors one level down
                tensors[f"{module}.base_layer.{kind}"] = tensors.pop(f"{module}.{kind}")
        tensors |= {f"{module}.lora_A.weight": down, f"{module}.lora_B.weight": up}
    own = {files.CHANGES: changes_between(origin.settings, source.settings)}
    if origin.revision is None:
        own[files.CHANGES]["base_fingerprint"] = fingerprint(origin.folder)
    own[files.ADAPTER] = _options(source, factors, modules)
    small = {**source.side_files, **{name: json.dumps(each, indent=2).encode() for name, each in own.items()}}
    named = {
        WRAPPER + name: each.float().clone(memory_format=torch.contiguous_format) for name, each in tensors.items()
    }
    writing.replace_model(folder, files.ADAPTER_WEIGHTS[0], named, small)


def merged(weights: Weights, layers: Layers) -> Weights:
    """The weights of a plain network that computes the same."""

    def blocks(parameter: str) -> Iterator[Tensor]:
        module, _, kind = parameter.rpartition(".")
        if kind == "weight" and module in layers:
            return iter([layers[module].merged(torch.cat(list(weights(parameter))))])
        return weights(parameter)

    return blocks


def _origin(source: Checkpoint) -> Origin:
    if source.origin is None:
        raise UwagaError("an adapter needs a base on disk or on the Hub, and a new model has none; train all of it")
    return source.origin


def _targeted(source: Checkpoint, targets: Sequence[str] | None) -> list[Site]:
    found = {
        spelled(source.family, name).removesuffix(".weight"): site
        for name, site in sites(source.family, source.outline).items()
    }
    if targets is None:
        return [site for site in found.values() if _is_usual(source, site.module)]
    endings = [f".{target}" for target in ([targets] if isinstance(targets, str) else targets)]
    for ending in endings or ["."]:
        if not any(f".{name}".endswith(ending) for name in found):
            known = ", ".join(dict.fromkeys(name.rpartition(".")[2] for name in found))
            raise UwagaError(
                f"the LoRA target {ending[1:]!r:.60} names no layer that can be adapted; there are {known}"
            )
    return [site for name, site in found.items() if f".{name}".endswith(tuple(endings))]


def _is_usual(source: Checkpoint, module: str) -> bool:
    """All of a block's matrices, except those that transformers reads directly, and so would run without pairs."""
    owner, _, part = module.rpartition(".")
    direct = ("step", "output") if isinstance(source.outline.get_submodule(owner), Mamba) else ("router",)
    return "blocks" in owner.split(".") and part not in direct


def _fresh(places: Sequence[Site], rank: int, seed: int) -> dict[str, Lora]:
    generator, pairs = torch.Generator().manual_seed(seed % 2**63), defaultdict[str, list[Pair]](list)
    for site in places:
        pairs[site.module].append(Pair.fresh(site.linear.weight.shape[1], site.rows, rank, SCALE, generator))
    return {site.module: Lora(pairs[site.module], len(site.linear.weight)) for site in places}


def _factors(source: Checkpoint, layers: Layers) -> dict[str, Factors]:
    """By PEFT's names of the modules."""
    return {
        spelled(source.family, name).removesuffix(".weight"): Factors(
            pair.down.detach().cpu(), site.stored.theirs(pair.up.detach().cpu()), pair.scale
        )
        for name, site in sites(source.family, source.outline).items()
        for pair in (layers[site.module].pairs if site.module in layers else ())
        if pair.start == site.rows.start
    }


def _whole_modules(
    source: Checkpoint, weights: Weights, changed: set[str], paired: Collection[str]
) -> tuple[list[str], dict[str, Tensor]]:
    """PEFT saves all of a module's tensors, and copies it out of any tie. It expects a task's head among them.

    A module with a pair cannot be one of them, so of that, only what has changed is saved.
    """
    family, config = source.family, source.config
    holders = {name: own for own, _ in source.outline.named_parameters() for name in family.stored(own).names}
    holders |= {family.stored(role).names[0]: "embedding.weight" for role in tied_roles(config)}
    if config.head and config.head.kind == "fill":  # its bias goes by two names
        holders[family.outside["head.weight"].removesuffix("weight") + "bias"] = "head_bias"
    elif config.head:
        changed = changed | {*family.outside}

    def module(name: str) -> str:
        in_head = name in family.outside.values() and not name.startswith(family.prefix)
        return spelled(family, name).partition(".")[0] if in_head else spelled(family, name).rpartition(".")[0] or name

    modules = {module(name) for name, holder in holders.items() if holder in changed} - {*paired}
    starts = tuple(f"{each}." for each in modules)
    holders = {
        name: holder
        for name, holder in holders.items()
        if holder in changed or f"{spelled(family, name)}.".startswith(starts)
    }
    stored = writing.stored_sections(source, weights, {*holders.values()})
    return sorted(modules), {
        spelled(family, name): stored[name if name in stored else family.stored(holder).names[0]]
        for name, holder in holders.items()
    }


def _options(source: Checkpoint, factors: dict[str, Factors], modules: list[str]) -> dict[str, Any]:
    family, config, origin = source.family, source.config, _origin(source)
    shapes = {module: (len(down), _number(scale * len(down))) for module, (down, _, scale) in factors.items()}
    rank, alpha = Counter(shapes.values()).most_common(1)[0][0] if shapes else (1, 1)
    task = next((task for task, ending in CLASSES.items() if family.architecture.endswith(ending)), None)
    if config.generates:
        task = "SEQ_2_SEQ_LM" if config.encoder else "CAUSAL_LM"
    return {
        "peft_type": "LORA",
        "task_type": task,
        "auto_mapping": None if task else {"base_model_class": family.architecture, "parent_library": "transformers"},
        "base_model_name_or_path": origin.name,
        "revision": origin.revision,
        "r": rank,
        "lora_alpha": alpha,
        "rank_pattern": {module: own for module, (own, _) in shapes.items() if own != rank},
        "alpha_pattern": {module: own for module, (_, own) in shapes.items() if own != alpha},
        "lora_dropout": 0.0,
        "bias": "none",
        "fan_in_fan_out": bool(family.transposed),
        "target_modules": list(factors),
        "modules_to_save": modules or None,
        "inference_mode": True,
    }


def _number(value: float) -> float:
    return int(value) if float(value).is_integer() else value
