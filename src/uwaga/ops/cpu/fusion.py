"""Folds recorded ops into their neighbours, so that values pass between them in registers.

A node absorbs an input that nothing else reads by taking over its op and arguments. Afterwards a "linear" may also
have the arguments norm, activation, gated, factor and residual, and an "attend" may have turn, and a "dispatch"
residual.
"""

from collections import Counter
from typing import Any

from uwaga.ops.symbols import Node, Symbol, in_order

EPILOGUE = ("activation", "factor", "residual")  # in the order that a product applies them


def fuse(result: Node, copies_norms: bool) -> Node:
    """With `copies_norms`, a product takes in the norm before it even if that must be computed for others too."""
    _absorb(result)
    _gather_early(result)
    _absorb(result)  # the last norm of a Post-LN network is now next to the head
    if copies_norms:
        for node in in_order(result):
            _take_norm(node)
    return result


def _absorb(result: Node) -> None:
    nodes = in_order(result)
    readers = Counter(source for node in nodes for source in node.inputs())

    def only(symbol: Symbol, op: str) -> bool:
        """Whether a symbol is the whole result of such an op, and is read nowhere else."""
        return symbol.node.op == op and symbol.width == symbol.node.width and readers[symbol.node] == 1

    def open_for(symbol: Symbol, step: str) -> bool:
        return only(symbol, "linear") and not symbol.node.arguments.keys() & EPILOGUE[EPILOGUE.index(step) :]

    def absorb(node: Node, source: Symbol, **extra: Any) -> None:
        node.op, node.arguments = source.node.op, source.node.arguments | extra

    for node in nodes:
        x: Any = node.arguments.get("x")
        other: Any = node.arguments.get("other")
        match node.op:
            case "linear" if only(x, "norm"):
                _take_norm(node)
            case "activate" if open_for(x, "activation"):
                absorb(node, x, activation=node.arguments["activation"], gated=node.arguments["gated"])
            case "scale" if open_for(x, "factor"):
                absorb(node, x, factor=node.arguments["factor"])
            case "add" if open_for(other, "residual"):
                absorb(node, other, residual=x)
            case "add" if only(other, "dispatch") and "residual" not in other.node.arguments:
                absorb(node, other, residual=x)
            case "attend":
                queries, keys = node.arguments["queries"].node, node.arguments["keys"].node
                if queries.op == keys.op == "rotate" and queries.arguments["turn"] == keys.arguments["turn"]:
                    unturned = {"queries": queries.arguments["x"], "keys": keys.arguments["x"]}
                    node.arguments |= {**unturned, "turn": keys.arguments["turn"]}


def _take_norm(node: Node) -> None:
    if node.op == "linear" and "norm" not in node.arguments and (x := node.arguments["x"]).node.op == "norm":
        norm = x.node.arguments
        if x.width == x.node.width and len(norm["x"].shape) == 1:
            node.arguments |= {"x": norm["x"], "norm": norm}


def _gather_early(result: Node) -> None:
    """Moves a gather before the products that only it reads: the last block finishes just the rows that need logits."""
    nodes = in_order(result)
    readers = {node: set[Node]() for node in nodes}
    for node in nodes:
        for source in node.inputs():
            readers[source].add(node)
    for gather in [node for node in nodes if node.op == "gather" and node.width == node.arguments["x"].node.width]:
        moved, rows = [gather], gather.arguments["rows"]
        for node in reversed(nodes):
            if node.op in ("linear", "norm", "dispatch") and readers[node] and readers[node].issubset(moved):
                moved.append(node)
        for node in moved[1:]:
            node.extent = gather.extent
            for name, value in node.arguments.items():
                if isinstance(value, Symbol) and value.node not in moved:
                    node.arguments[name] = value.record("gather", x=value, rows=rows)
        if moved[1:]:
            gather.op, gather.arguments = moved[1].op, moved[1].arguments
