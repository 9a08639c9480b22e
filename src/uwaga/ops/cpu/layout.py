"""How data lies in memory: the contract between the kernels and the Python that launches them.

A kernel's arguments are numbers, arrays and the records below. Inside a kernel, an array of one dimension is a
typed pointer (null if the array is empty), and one of two dimensions is a `Matrix`.

Products read 32-bit *words*, each holding one float32, two bfloat16 or four int8 neighbours of the summed dimension.
A *panel* is PANEL channels laid out as [words, PANEL]. Weights, keys and values are all stored as panels.
"""

from enum import IntEnum
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from uwaga.ops.cpu.target import LANES, TARGET

Pointer: TypeAlias = Any
Rows: TypeAlias = Any  # a NumPy array of two dimensions outside a kernel, and a `Matrix` inside

BFLOAT16 = np.uint16  # NumPy has no bfloat16, so its bits stand in
CELL = 16  # int64s from one counter that threads share to the next, so that none shares a cache line
ENTRY = 56  # int64s in a tape's entry: a kernel's address, then its arguments
BLOCK = 64  # int8 values are mixed by a Hadamard transform of this size, which spreads outliers thin
PAIRED = TARGET.isa == "avx2"  # it sums two products in 16 bits, so a scale must also bound the sum of two neighbours
GROUP = 64 if PAIRED else 256  # int8 activations that share one scale, so no other token can move it
STRIPE = 4 * LANES  # channels that a recurrence takes at once. A state is laid out as [stripes, depth, STRIPE]
QUERIES = 32  # that training's attention takes at once
CHUNK = 32  # tokens from one state that training keeps to the next


class Share(NamedTuple):
    """Which part of a launch this call does. No two calls running at once have the same worker."""

    part: int
    parts: int
    worker: int


class Matrix(NamedTuple):
    data: Pointer
    stride: int  # in elements, from row to row
    width: int


class Panels(NamedTuple):
    """A packed weight matrix."""

    data: Rows  # a row for each panel
    scales: Pointer  # int8 only: one for each channel
    inputs: int  # the summed dimension, padded to whole words or blocks
    gated: int  # if not 0, the number of gates: each panel holds LANES gates, then the LANES values they gate


class Norm(NamedTuple):
    gain: Pointer  # null for no norm
    shift: Pointer
    eps: float
    centre: bool


class Act(IntEnum):
    none = 0
    relu = 1
    gelu = 2
    gelu_tanh = 3
    silu = 4
    tanh = 5
    rough_gelu = 6  # within 2e-4 of gelu, for a result that is about to be rounded more than that
    sigmoid = 7
    relu_squared = 8


class Epilogue(NamedTuple):
    """What a product does to its sums: activation(sum + bias) * factor + residual."""

    bias: Pointer
    activation: int
    factor: float
    residual: Rows


class Down(NamedTuple):
    """The first matrix of each adapter of a product, one after another."""

    weight: Panels
    panels: int  # of each
    ranks: Pointer  # [adapters]
    then: Epilogue  # a plain one


class Up(NamedTuple):
    """The second matrix of each, in panels that match the product's, with what it multiplies."""

    adapters: Pointer  # [rows]
    shrunk: Rows  # each row times its adapter's first matrix
    data: Rows
    panels: int  # of each
    spans: Rows  # for each panel, the first of its inputs that are not all zeros, and how many


class Sequences(NamedTuple):
    """Runs of a step's rows, each with the keys and values that it may see."""

    number: Pointer
    first_rows: Pointer  # [number + 1]
    positions: Pointer  # [rows]
    lengths: Pointer  # [number], in keys
    first_pages: Pointer  # [number + 1]; or, where nothing is kept, one for each worker
    pages: Pointer
    rows: Pointer  # where each row really lies; null if they lie in order


class Copies(NamedTuple):
    number: Pointer
    pages: Rows  # a row for each copy: from where, to where, and how many slots


class Cache(NamedTuple):
    """One layer's columns of the page pool. For each head, a page holds panels of keys and then panels of values."""

    pages: Rows
    heads: int
    size: int
    padded: int  # the size, in whole panels


class Scoring(NamedTuple):
    """Which keys a query sees, and how it weighs them."""

    group: int  # heads of queries for each head of keys
    scale: float
    causal: bool
    window: int
    slopes: Pointer
    biases: Rows  # [heads, offsets from query to key], with offset 0 in the middle
    places: Pointer  # or, if not null, where in `biases` each row's bias for its first key lies


class Work(NamedTuple):
    """The inputs of one attention."""

    sequences: Sequences
    queries: Rows
    keys: Rows  # null if they are in the pages already
    values: Rows
    turns: Rows  # null for no rotation
    scoring: Scoring


class Carry(NamedTuple):
    """One layer's columns of the slots, and the slot that each row reads and writes. Row EMPTY holds zeros."""

    slots: Rows
    reads: Pointer
    writes: Pointer
    depth: int


class Feedback(NamedTuple):
    """The plain product that an LSTM repeats, with a row of scratch for each sequence."""

    weight: Panels
    width: int
    norm: Norm
    then: Epilogue
    staged: Rows
    sums: Rows


class Cells(NamedTuple):
    """An LSTM's values for each token. A slot has the output and then the cell."""

    carry: Carry  # with no reads or writes, each sequence starts from zeros and leaves nothing
    own: Rows  # the token's own part of the gates
    gates: Rows  # after their activations
    held: Rows
    hidden: Rows


class Slopes(NamedTuple):
    """The same, going back. Those that a neighbour reads have zeros in row EMPTY."""

    gates: Rows
    held: Rows
    to_hidden: Rows
    to_held: Rows  # of the cell before
    to_own: Rows


class Packed(NamedTuple):
    """The sequences of an attention in training, and its shape."""

    number: int
    rows: Pointer  # [number + 1], where each one's queries begin
    keys: Pointer  # the same for its keys
    longest: int  # in keys, as whole panels
    heads: int  # of keys
    group: int
    size: int
    scale: float
    causal: bool
    window: int


class Routes(NamedTuple):
    """Each row has a copy for each expert that it chose, and the copies are sorted by expert."""

    places: Rows  # [rows, chosen]
    weights: Rows
    starts: Pointer  # [experts + 1]


class Setting(IntEnum):
    """The columns of a table of draws."""

    temperature = 0
    top_k = 1
    top_p = 2
    min_p = 3
    uniform = 4
    penalty = 5
    penalised = 6  # how many
    biased = 7  # how many
    forced = 8  # negative for none
    ranked = 9
    renormalised = 10


class Draws(NamedTuple):
    settings: Rows
    penalised: Rows
    biased: Rows
    biases: Rows


class Job(NamedTuple):
    """One replay of a tape."""

    tape: int  # the address of its entries
    launches: int
    parts: int
    workers: int
    first: int  # how many launches all earlier jobs had


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple
