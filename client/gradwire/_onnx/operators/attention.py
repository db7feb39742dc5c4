"""Attention. Its function body copies shared keys, and a masked row gives it NaN gradients."""

import math
from functools import reduce
from typing import Any, Literal

from onnx import TensorProto

from gradwire._graph import builders as ops
from gradwire._graph.nodes import Expression
from gradwire._graph.rule_kit import as_dtype
from gradwire._onnx.operators.layers import product_of
from gradwire._onnx.operators.shapes import padded, places_up_to, with_length, with_shape
from gradwire._onnx.operators.table import Flag, Takes, Use, operator
from gradwire._onnx.tensors import Tensor, aligned, is_number, quotient, vector
from gradwire._shared.declarations.spec import require
from gradwire._shared.tensors import BOOL, FLOAT64, FLOATS, DType

_FIRST_WITH_SHORT_MASKS = 24
_HEADS_THIRD = 0, 2, 1, 3


@operator("Attention", Takes.TENSORS, limits="The softmax has at least float32's precision.")
def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    lengths: Tensor | None = None,
    *,
    is_causal: Flag = 0,
    q_num_heads: int | None = None,
    kv_num_heads: int | None = None,
    left_window_size: int = -1,
    right_window_size: int = -1,
    qk_matmul_output_mode: Literal[0, 1, 2, 3] = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: Literal[1, 10, 11, 16] = 1,
    use: Use,
) -> list[Tensor]:
    require(query.dtype in FLOATS, "the dtype of Q", query.dtype.name, "a float")
    ranks = [query.rank, key.rank, value.rank]
    require(ranks in ([3] * 3, [4] * 3), "the rank of Q, K and V", ranks, "3 or 4 for all")
    require(bool(past_key) == bool(past_value), "the past", "half given", "keys and values")
    require(not (past_key and lengths), "nonpad_kv_seqlen", "given", "none beside past_key")
    window = left_window_size, right_window_size
    require(min(window) >= -1, "the window", window, "sizes of -1 or more")
    q = _by_head(query.widened, q_num_heads, "q_num_heads")
    k = _after(past_key, _by_head(key.widened, kv_num_heads, "kv_num_heads"))
    v = _after(past_value, _by_head(value.widened, kv_num_heads, "kv_num_heads"))
    (batch, heads, rows, depth), (_, groups, columns, _) = q.dims, k.dims
    is_valid = k.shape[1] != 0 and (q.shape[1] or 0) % (k.shape[1] or 1) == 0
    require(is_valid, "the count of K's heads", k.shape[1], f"a divisor of Q's {q.shape[1]}")

    def product(a: Expression, b: Tensor, flip: bool) -> Expression:
        """The heads that share keys count as more rows of one head."""
        grouped = ops.reshape(
            a, vector([batch, groups, quotient(heads, groups) * rows, b.dims[2 + flip]])
        )
        found = product_of(Tensor(grouped), b, False, flip)
        return ops.reshape(found, vector([batch, heads, rows, b.dims[3 - flip]]))

    raw = product(q.plain * (_inverse_root(depth, q.dtype) if scale is None else scale), k, True)
    capped = softcap * ops.tanh(raw / softcap) if softcap > 0 else raw
    if mask is not None and use.opset >= _FIRST_WITH_SHORT_MASKS:
        mask = _lengthened(mask.widened, columns)
    start = past_key.dims[2] if past_key else 0
    allowed = _allowed(
        rows, columns, start, lengths, left_window_size, 0 if is_causal else right_window_size
    )
    bias = _bias(mask, allowed, q.dtype)
    # A row with no key to attend to gives zeros, and must not pass through a NaN on its way.
    scores, is_empty = capped, None
    if bias is not None:
        is_empty = ops.equal(ops.max(bias, -1, keep_dims=True), -math.inf)
        scores = capped + ops.select_v2(is_empty, 0, bias)
    scores = with_shape(Tensor(scores), [batch, heads, rows, columns], "the sum with attn_mask")
    precise = FLOAT64 if softmax_precision == TensorProto.DOUBLE else q.dtype
    shares = as_dtype(ops.softmax(as_dtype(scores, precise)), q.dtype)
    # In the order that the queries came in, which the server's kernel writes without a transpose.
    y = q.like(Tensor(product(as_dtype(shares, v.dtype), v, False)).arranged(q.order))
    if is_empty is not None:
        (stored, is_zero), _ = aligned([y, Tensor(is_empty)])
        y, shares = y.like(ops.select_v2(is_zero, 0, stored)), ops.select_v2(is_empty, 0, shares)
    if query.rank == 3:
        y = Tensor(ops.reshape(y.stored, vector([batch, rows, heads * v.dims[3]])))
    shown = [raw, capped, capped if bias is None else capped + bias, shares][qk_matmul_output_mode]
    results = (y, query), (k, key), (v, value), (Tensor(shown), query)
    return [x.rounded(like.dtype) for x, like in results[: use.outputs]]


def _by_head(x: Tensor, heads: int | None, label: str) -> Tensor:
    """As [batch, heads, length, depth]."""
    if x.rank == 4:
        return x if heads is None else with_length(x, 1, heads, f"the input with {label}")
    count = heads or 0
    is_valid = count > 0 and (x.shape[2] or 0) % count == 0
    require(is_valid, label, heads, "a divisor of the last axis, since the rank is 3")
    sizes = [*x.dims[:2], count, quotient(x.dims[2], count)]
    return Tensor(ops.reshape(x.plain, vector(sizes)), _HEADS_THIRD)


def _after(past: Tensor | None, x: Tensor) -> Tensor:
    return x if past is None else Tensor(ops.concat_v2([past.widened.plain, x.plain], 2))


def _inverse_root(depth: Any, dtype: DType) -> Any:
    return max(depth, 1) ** -0.5 if is_number(depth) else ops.rsqrt(ops.cast(depth, dtype))


def _lengthened(mask: Tensor, columns: Any) -> Tensor:
    require(mask.rank > 0, "the rank of attn_mask", mask.rank, "1 or more")
    fill = mask.dtype.type(-math.inf if mask.dtype in FLOATS else 0)
    return padded(mask, {mask.rank - 1: (0, columns - mask.dims[-1])}, fill)


def _allowed(
    rows: Any, columns: Any, start: Any, lengths: Tensor | None, left: int, right: int
) -> list[Expression]:
    """Conditions on a query and a key. `start` is the place of the first query among the keys."""
    keys, conditions = places_up_to(columns), []
    if lengths is not None:
        ends = ops.reshape(lengths.stored, [-1, 1, 1, 1])
        start, conditions = ends - rows, [keys < ends]
    places = ops.expand_dims(places_up_to(rows), 1) + start
    if left >= 0:
        conditions.append(places - keys <= left)
    if right >= 0:
        conditions.append(keys - places <= right)
    return conditions


def _bias(mask: Tensor | None, allowed: list[Expression], dtype: DType) -> Expression | None:
    """What is added to the scores."""
    added: Any = None
    if mask is not None and mask.dtype == BOOL:
        allowed = [*allowed, mask.plain]
    elif mask is not None:
        added = as_dtype(mask.widened.plain, dtype)
    if allowed:
        kept = dtype.type(0) if added is None else added
        added = ops.select_v2(reduce(ops.logical_and, allowed), kept, dtype.type(-math.inf))
    return added if added is None or added.shape else ops.reshape(added, [1])
