"""Attention over pages, with a running softmax (Dao et al. 2022). One kernel serves prompts, decoding and encoders.

A tile is a few consecutive queries of one sequence, in all the heads that share one head of keys.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from uwaga.ops.batch import Bias, Buckets, KeyValues
from uwaga.ops.cuda.tables import Step, constant

QUERIES = 64  # in a tile of a step with prompts, counting each head's
LARGEST_HEAD = 256
KEY_BYTES = 16 << 10  # read at a time, and as many of values
PROGRAMS = 256  # that keep a GPU busy. With fewer, several share the keys of each tile
MOST_SHARES = 16
STAGES = 3  # of the pipeline that reads pages ahead
FAR = 1 << 30


@triton.jit
def _turned(heads: tensor, turn: tensor, inside: tensor, SIZE: constexpr, WIDE: constexpr) -> tensor:
    dims = tl.arange(0, WIDE)[None, :]
    x = tl.load(heads + dims, inside)
    if turn is not None:
        low = dims < SIZE // 2
        wave = tl.where(low, dims, dims - SIZE // 2)
        sin, cos = tl.load(turn + wave, dims < SIZE), tl.load(turn + SIZE // 2 + wave, dims < SIZE)
        other = tl.load(heads + tl.where(low, dims + SIZE // 2, wave), inside)
        x = x * cos + other * tl.where(low, -sin, sin)
    return x


@triton.jit
def _place(
    queries: tensor, keys: tensor, values: tensor, turn: tensor, turned: tensor, cache: tensor, places: tensor,
    query_stride: tensor, key_stride: tensor, value_stride: tensor, half_stride: tensor, page_stride: tensor,
    GROUP: constexpr, SIZE: constexpr, PAGE: constexpr, TALL: constexpr, WIDE: constexpr,
) -> None:  # fmt: skip
    """Rotates a row's queries and key, and puts its key and value in their page."""
    row, head, heads = tl.program_id(0).to(tl.int64), tl.program_id(1), tl.num_programs(1)
    dims, member = tl.arange(0, WIDE)[None, :], tl.arange(0, TALL)[:, None]
    place = row if places is None else tl.load(places + row).to(tl.int64)
    if turn is not None:
        turn += row * SIZE
        own, real = (head * GROUP + member) * SIZE, (member < GROUP) & (dims < SIZE)
        query = _turned(queries + row * query_stride + own, turn, real, SIZE, WIDE)
        tl.store(turned + row * heads * GROUP * SIZE + own + dims, query, real)
    key = _turned(keys + row * key_stride + head * SIZE, turn, dims < SIZE, SIZE, WIDE)
    value = tl.load(values + row * value_stride + head * SIZE + dims, dims < SIZE)
    slot = cache + place // PAGE * page_stride + (place % PAGE * heads + head) * SIZE + dims
    tl.store(slot, key, (dims < SIZE) & (place >= 0))
    tl.store(slot + half_stride, value, (dims < SIZE) & (place >= 0))


@triton.jit
def _mix(
    queries: tensor, cache: tensor, tiles: tensor, pages: tensor, slopes: tensor, buckets: tensor, biases: tensor,
    out: tensor, weights: tensor, scale: tensor, behind: tensor, ahead: tensor, reach: tensor,
    query_stride: tensor, half_stride: tensor, page_stride: tensor,
    GROUP: constexpr, SIZE: constexpr, PAGE: constexpr, TALL: constexpr, WIDE: constexpr, KEYS: constexpr,
) -> None:  # fmt: skip
    """A query sees the keys fewer than `behind` places before it, and fewer than `ahead` after."""
    kv_head, kv_heads, share, shares = tl.program_id(0), tl.num_programs(0), tl.program_id(1), tl.num_programs(1)
    tile = tiles + 5 * tl.program_id(2)
    first, count, start, length = tl.load(tile), tl.load(tile + 1), tl.load(tile + 2), tl.load(tile + 3)
    pages += tl.load(tile + 4)
    if count == 0:
        return
    token, dims = tl.arange(0, TALL)[:, None] // GROUP, tl.arange(0, WIDE)[None, :]
    head, row = kv_head * GROUP + tl.arange(0, TALL)[:, None] % GROUP, (first + token).to(tl.int64)
    q = tl.load(queries + row * query_stride + head * SIZE + dims, (token < count) & (dims < SIZE), 0.0)
    begin, end = tl.maximum(0, start - behind + 1), tl.minimum(length, start + count - 1 + ahead)
    portion = tl.cdiv(end - begin, shares * KEYS) * KEYS
    begin += share * portion
    end = tl.minimum(end, begin + portion)
    top, total = tl.full((TALL,), -1e30, tl.float32), tl.zeros((TALL,), tl.float32)
    mixed = tl.zeros((TALL, WIDE), tl.float32)
    for at in range(begin, end, KEYS):
        key = at + tl.arange(0, KEYS)
        page = tl.load(pages + key // PAGE, key < end, 0).to(tl.int64)
        slots = cache + (page * page_stride + (key % PAGE * kv_heads + kv_head) * SIZE)[:, None] + dims
        written = (key < end)[:, None] & (dims < SIZE)  # the rest of a page may hold NaN
        scores = tl.dot(q, tl.trans(tl.load(slots, written, 0.0)), input_precision="tf32x3") * scale
        distance = start + token - key[None, :]
        if slopes is not None:
            scores -= tl.load(slopes + head) * tl.abs(distance)
        if buckets is not None:
            bucket = tl.load(buckets + reach - tl.minimum(tl.maximum(distance, -reach), reach))
            scores += tl.load(biases + bucket * kv_heads * GROUP + head)
        scores = tl.where((key < end)[None, :] & (distance < behind) & (-distance < ahead), scores, -float("inf"))
        highest = tl.maximum(top, tl.max(scores, 1))
        fade, chances = tl.exp(top - highest), tl.exp(scores - highest[:, None])
        values = tl.load(slots + half_stride, written, 0.0)
        mixed = tl.dot(chances.to(values.dtype), values, mixed * fade[:, None], input_precision="tf32x3")
        top, total = highest, total * fade + tl.sum(chances, 1)
    total = tl.where(total == 0, 1.0, total)[:, None]  # a share may have no keys
    result = (row * kv_heads * GROUP + head) * shares + share
    tl.store(out + result * SIZE + dims, mixed / total, (token < count) & (dims < SIZE))
    if weights is not None:
        tl.store(weights + result, top[:, None] + tl.log(total), token < count)


@triton.jit
def _join(
    parts: tensor, weights: tensor, out: tensor, shares: tensor, SIZE: constexpr, TALL: constexpr, WIDE: constexpr
) -> None:
    """The mean of one head's shares, whose weights are logarithms."""
    head, share, dims = tl.program_id(0), tl.arange(0, TALL)[:, None], tl.arange(0, WIDE)
    logs = tl.load(weights + head * shares + share, share < shares, -float("inf"))
    mixed = tl.load(
        parts + (head * shares + share) * SIZE + dims[None, :], (share < shares) & (dims < SIZE)[None, :], 0.0
    )
    chances = tl.exp(logs - tl.max(logs))
    tl.store(out + head * SIZE + dims, tl.sum(mixed * chances, 0) / tl.sum(chances), dims < SIZE)


def attend(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    batch: Step,
    state: KeyValues,
    scale: float,
    causal: bool,
    window: int | None,
    bias: Bias,
    turn: Tensor | None = None,
) -> Tensor:
    if state in batch.cache:
        cache, places = batch.cache[state], batch.tables["places"]
    else:
        cache, places = keys.new_empty(len(keys), 2, 1, state.heads, state.size).transpose(0, 1), None
    queries = _placed(queries, keys, values, turn, cache, places)
    sight = min(window or FAR, FAR)
    return _mixed(queries, cache, batch, "tiles", scale, sight, 1 if causal else sight, bias)


def remember(keys: Tensor, values: Tensor, batch: Step, state: KeyValues) -> None:
    _placed(keys, keys, values, None, batch.cache[state], batch.tables["places"])


def recall(queries: Tensor, batch: Step, state: KeyValues, scale: float) -> Tensor:
    return _mixed(queries, batch.cache[state], batch, "source_tiles", scale, FAR, FAR, None)


def _placed(
    queries: Tensor, keys: Tensor, values: Tensor, turn: Tensor | None, cache: Tensor, places: Tensor | None
) -> Tensor:
    """Returns the queries, rotated."""
    rows, heads, size = keys.shape
    turned, group = queries if turn is None else queries.new_empty(queries.shape), queries.shape[1] // heads
    strides = queries.stride(0), keys.stride(0), values.stride(0), *cache.stride()[:2]
    sizes = group, size, cache.shape[2], triton.next_power_of_2(group), triton.next_power_of_2(size)
    _place[rows, heads](queries, keys, values, turn, turned, cache, places, *strides, *sizes, num_warps=2)
    return turned


def _mixed(
    queries: Tensor, cache: Tensor, batch: Step, table: str, scale: float, behind: int, ahead: int, bias: Bias
) -> Tensor:
    (rows, heads, size), (_, _, page, kv_heads, _), device = queries.shape, cache.shape, queries.device
    tiles, group, out = batch.tables[table], heads // kv_heads, queries.new_empty(queries.shape)
    tall, wide = (max(16, triton.next_power_of_2(each)) for each in (batch.tile * group, size))
    shares = min(MOST_SHARES, triton.cdiv(PROGRAMS, rows * kv_heads)) if batch.tile == 1 else 1
    parts, weights = out, None
    if shares > 1:
        parts, weights = (out.new_empty(rows, heads, shares, each, dtype=torch.float32) for each in (size, 1))
    slopes = constant(bias, torch.float32, device) if isinstance(bias, tuple) else None
    buckets, biases, reach = None, None, 0
    if isinstance(bias, Buckets):
        buckets, biases, reach = constant(bias.by_offset, torch.int32, device), bias.table, len(bias.by_offset) // 2
    _mix[kv_heads, shares, len(tiles) // 5](
        queries, cache, tiles, batch.tables["pages"], slopes, buckets, biases, parts, weights,
        scale, behind, ahead, reach, queries.stride(0), *cache.stride()[:2],
        group, size, page, tall, wide, min(64, KEY_BYTES // (wide * cache.itemsize)),
        num_stages=STAGES if cache.itemsize == 2 else 1,
    )  # fmt: skip
    if shares > 1:
        _join[(rows * heads,)](parts, weights, out, shares, size, MOST_SHARES, wide)
    return out
