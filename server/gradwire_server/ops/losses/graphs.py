"""Softmax and its losses as graphs over rows. They work in float32 or wider, and round once."""

from functools import cache

from gradwire._shared.tensors import INT64, DType, compute_dtype
from gradwire_server.ops.elementwise.graph import Builder, Extent, Graph, Kind, Result


def add_softmax(builder: Builder, logits: int, logarithm: bool) -> int:
    dtype, formula = builder.nodes[logits].dtype, builder.formula
    wide, shifted = compute_dtype(dtype), _shifted(builder, logits)
    if not logarithm:
        powers, total = _powers(builder, shifted)
        return formula("x * y", dtype, x=powers, y=formula("1 / x", wide, x=total))
    # Apart, since the peak's 1 would round the others away.
    peaks = builder.reduce(Kind.SUM, formula("1 if x == 0 else 0", wide, x=shifted))
    others = builder.reduce(Kind.SUM, formula("0 if x == 0 else exp(x)", wide, x=shifted))
    excess = formula("log1p(others + (peaks - 1))", wide, peaks=peaks, others=others)
    return formula("x - y", dtype, x=shifted, y=excess)


@cache
def softmax(dtype: DType, logarithm: bool) -> Graph:
    builder = Builder()
    return builder.finish(
        [Result(add_softmax(builder, builder.input(dtype), logarithm), Extent.FULL)]
    )


@cache
def cross_entropy(dtype: DType) -> Graph:
    """Of logits and labels that broadcast. It gives the gradient, then the losses."""
    builder, wide = Builder(), compute_dtype(dtype)
    logits, labels = (builder.input(dtype, Extent.BROADCAST) for _ in range(2))
    formula, shifted = builder.formula, _shifted(builder, logits)
    powers, total = _powers(builder, shifted)
    weight = builder.reduce(Kind.SUM, formula("x", wide, x=labels))
    named = {"label": labels, "excess": formula("log(x)", wide, x=total), "x": shifted}
    terms = formula("0 if label == 0 else label * (excess - x)", wide, **named)
    loss = formula("x", dtype, x=builder.reduce(Kind.SUM, terms))
    scale = formula("1 / total * weight", wide, total=total, weight=weight)
    named = {"weight": weight, "scale": scale, "label": labels, "raised": powers}
    gradient = formula("(0 if weight == 0 else raised * scale) - label", dtype, **named)
    return builder.finish([Result(gradient, Extent.FULL), Result(loss, Extent.ROW)])


@cache
def sparse_cross_entropy(dtype: DType, class_dtype: DType) -> Graph:
    """Like `cross_entropy`, with a class for each row. `class_dtype` must hold any class."""
    builder, wide = Builder(), compute_dtype(dtype)
    logits, label = builder.input(dtype), builder.input(INT64, Extent.ROW)
    formula, shifted = builder.formula, _shifted(builder, logits)
    chosen = {"place": builder.position(class_dtype), "label": formula("x", class_dtype, x=label)}
    powers, total = _powers(builder, shifted)
    own = builder.reduce(Kind.SUM, formula("x if place == label else 0", wide, **chosen, x=shifted))
    loss = formula("log(total) - own", dtype, total=total, own=own)
    share = formula("x * y", wide, x=powers, y=formula("1 / x", wide, x=total))
    gradient = formula("x - 1 if place == label else x", dtype, **chosen, x=share)
    return builder.finish([Result(gradient, Extent.FULL), Result(loss, Extent.ROW)])


def _shifted(builder: Builder, logits: int) -> int:
    wide = compute_dtype(builder.nodes[logits].dtype)
    return builder.formula("x - y", wide, x=logits, y=builder.reduce(Kind.MAX, logits))


def _powers(builder: Builder, shifted: int) -> tuple[int, int]:
    """And their sum."""
    powers = builder.formula("exp(x)", builder.nodes[shifted].dtype, x=shifted)
    return powers, builder.reduce(Kind.SUM, powers)
