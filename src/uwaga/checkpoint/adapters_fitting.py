"""Where an adapter's tensors belong in a network."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from itertools import accumulate
from typing import NamedTuple

from torch import Tensor, nn

from uwaga.checkpoint.adapters_format import AdapterFolder
from uwaga.errors import UwagaError
from uwaga.families import Family
from uwaga.families.family import Stored
from uwaga.nn.linear import Linear
from uwaga.nn.lora import Lora, Pair, linears

RESPELLED = {  # transformers keeps these two families under other names than it saves them, and PEFT uses the former
    r"^(vit\.|)encoder\.layer\.": r"\1layers.",
    r"attention\.(?:attention|self)\.([qkv])(?:uery|ey|alue)\.": r"attention.\1_proj.",
    r"attention\.self\.(relative_position_bias)_table": r"attention.\1.\1_table",
    r"attention\.output\.dense": "attention.o_proj",
    r"intermediate\.dense": "mlp.fc1",
    r"output\.dense": "mlp.fc2",
}


class Site(NamedTuple):
    """The rows of one of our matrices that a checkpoint stores as one tensor."""

    module: str
    linear: Linear
    rows: range
    stored: Stored  # of an `up`, which is never transposed


def sites(family: Family, network: nn.Module) -> dict[str, Site]:
    """Each place that can have a pair, by the name of its weight in a checkpoint."""
    found = {}
    for module, linear in linears(network).items():
        stored = family.stored(f"{module}.weight")._replace(transposed=False)
        sizes = linear.sections if len(stored.names) > 1 else [len(linear.weight)]
        for name, size, end in zip(stored.names, sizes, accumulate(sizes), strict=True):
            found[name] = Site(module, linear, range(end - size, end), stored)
    return found


def spelled(family: Family, name: str) -> str:
    """A checkpoint's name for a tensor, as PEFT has it."""
    for pattern, today in RESPELLED.items() if family.prefix in ("vit.", "swin.") else ():
        name = re.sub(pattern, today, name)
    return name.removeprefix(family.prefix * family.bare)


def fitted(
    adapter: AdapterFolder, family: Family, network: nn.Module, base: Mapping[str, Tensor], short: Callable[[str], str]
) -> tuple[dict[str, Lora], dict[str, Tensor]]:
    """The pairs of each layer, and the tensors that differ from the base's. Those are named as `short` names them.

    A pair on a matrix that cannot keep one beside it, such as an embedding, a head or an expert, is merged into it.
    """
    usual = {spelled(family, name): name for name in base}
    places = {short(name): site for name, site in sites(family, network).items()}
    whole = {usual.get(short(name), short(name)): tensor for name, tensor in adapter.whole.items()}
    pairs: defaultdict[str, list[Pair]] = defaultdict(list)
    for key, (down, up, scale) in adapter.factors.items():
        name, module = usual.get(short(key), short(key)), key.removesuffix(".weight")
        if (weight := whole.get(name, base.get(name))) is None:
            raise UwagaError(f"the adapter {adapter.folder} changes {module}, which its base does not have")
        site = places.get(name)
        shape = (len(site.rows), site.linear.weight.shape[1]) if site else (len(weight), weight[0].numel())
        if shape != (len(up), down.shape[1]):
            raise UwagaError(
                f"the adapter {adapter.folder} is for another base: "
                f"its {module} has the shape {[len(up), down.shape[1]]}, not {list(shape)}"
            )
        if site:
            pairs[site.module].append(Pair(down, site.stored.ours(up), scale, site.rows.start))
        else:
            whole[name] = Lora([Pair(down, up, scale)], len(up)).merged(weight.reshape(shape)).view(weight.shape)
    layers = {module: Lora(own, len(network.get_parameter(f"{module}.weight"))) for module, own in pairs.items()}
    return layers, {name: each for name, each in whole.items() if not (name in base and _same(each, base[name]))}


def _same(one: Tensor, other: Tensor) -> bool:
    return one.shape == other.shape and one.float().equal(other.float())
