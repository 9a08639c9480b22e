"""Experts: choose them, sort copies of the rows by expert, multiply each run by its own weights, and add them up."""

import math

import numpy as np

from uwaga.ops.cpu.kernels.access import load_some, store_some
from uwaga.ops.cpu.kernels.pointers import device, portion, present, row, rows_from
from uwaga.ops.cpu.kernels.product import multiply, multiply_one, part_of
from uwaga.ops.cpu.kernels.rowwise import write_row
from uwaga.ops.cpu.kernels.vectors import fma, splat
from uwaga.ops.cpu.layout import Epilogue, Matrix, Norm, Panels, Pointer, Routes, Share
from uwaga.ops.cpu.target import PANEL


@device
def _choose(scores: Pointer, experts: int, picks: Pointer, weights: Pointer, chosen: int, renormalised: bool) -> None:
    for rank in range(chosen):
        best = -1
        for expert in range(experts):
            taken = False
            for earlier in range(rank):
                taken |= picks[earlier] == expert
            if not taken and (best < 0 or scores[expert] > scores[best] or math.isnan(scores[expert])):
                best = expert
        picks[rank] = best
    whole, top = np.float32(0), scores[picks[0]]
    for index in range(chosen if renormalised else experts):
        whole += math.exp(scores[picks[index] if renormalised else index] - top)
    for rank in range(chosen):
        weights[rank] = math.exp(scores[picks[rank]] - top) / whole


@device
def route(share: Share, rows: Pointer, scores: Matrix, renormalised: bool, routes: Routes) -> None:
    """A counting sort, which is too short to share."""
    if share.part:
        return
    (places, weights, starts), experts = routes, scores.width
    for expert in range(experts + 1):
        starts[expert] = 0
    for index in range(rows[0]):
        _choose(row(scores, index), experts, row(places, index), row(weights, index), places.width, renormalised)
        for rank in range(places.width):
            starts[row(places, index)[rank]] += 1
    for expert in range(experts):
        starts[expert + 1] += starts[expert]
    for index in range(rows[0]):
        for rank in range(places.width):
            starts[row(places, index)[rank]] -= 1
            row(places, index)[rank] = starts[row(places, index)[rank]]


@device
def spread(share: Share, rows: Pointer, x: Matrix, routes: Routes, norm: Norm, out: Matrix, padded: int) -> None:
    for index in range(*portion(share, rows[0])):
        for rank in range(routes.places.width):
            write_row(row(out, row(routes.places, index)[rank]), padded, row(x, index), x.width, norm)


@device
def product(
    share: Share, starts: Pointer, experts: int, panels: int, x: Matrix, bank: Panels, then: Epilogue, out: Matrix
) -> None:
    """Each expert has that many of the bank's panels."""
    for expert in range(experts):
        first, count = starts[expert], starts[expert + 1] - starts[expert]
        weight, own = part_of(bank, expert * panels), rows_from(out, first)
        if count == 1:
            multiply_one(share, row(x, first), weight, then, own)
        elif count:
            multiply(share, count, rows_from(x, first), weight, then, own)


@device
def combine(share: Share, rows: Pointer, x: Matrix, routes: Routes, residual: Matrix, out: Matrix) -> None:
    for index in range(*portion(share, rows[0])):
        places, weights = row(routes.places, index), row(routes.weights, index)
        for at in range(0, out.width, PANEL):
            sums, count = splat(0, PANEL), out.width - at
            for rank in range(routes.places.width):
                sums = fma(load_some(row(x, places[rank]) + at, PANEL, count), weights[rank], sums)
            if present(residual.data):
                sums += load_some(row(residual, index) + at, PANEL, count)
            store_some(row(out, index) + at, sums, count)
