"""Quantizing with a given range, as nodes of a generated kernel. It rounds as cpu.py does."""

from collections.abc import Sequence

import numpy as np

from gradwire._shared.tensors import DType, compute_dtype
from gradwire_server.ops.elementwise.graph import Builder, Extent, Graph, Result
from gradwire_server.ops.quantize.ranges import overflow_threshold

SNAP_COST, MASK_COST = 10, 5


def grid_graph(dtype: DType) -> Graph:
    """From the bounds, and the grid's ends as numbers, to its low, high, scale and step."""
    builder, wide = Builder(), compute_dtype(dtype)
    low, high = builder.input(dtype), builder.input(dtype)
    lowest, highest = builder.number(dtype), builder.number(dtype)
    named = {"low": low, "high": high, "lowest": lowest, "highest": highest}
    largest = float(np.finfo(wide).max)
    texts = {
        "from_low": f"lowest / low if lowest * low > 0 else {largest}",
        "from_high": f"highest / high if highest * high > 0 else {largest}",
        "scale": "from_low if from_low < from_high else from_high",
        "step": "low / lowest if from_low < from_high else high / highest",
        # A signed grid of one bit ends at zero, and so may have no step.
        "first": "low if from_low < from_high or highest == 0 else lowest * step",
        "last": "highest * step if from_low < from_high else high",
    }
    for name, text in texts.items():
        named[name] = builder.formula(text, wide, **named)
    return builder.finish(Result(named[x], Extent.FULL) for x in ("first", "last", "scale", "step"))


def add_snap(is_half_up: bool, builder: Builder, nodes: Sequence[int]) -> int:
    """The nodes are the input, and the results of `grid_graph`."""
    x, low, high, scale, step = nodes
    dtype = builder.nodes[x].dtype
    wide = compute_dtype(dtype)
    x = builder.formula("high if x > high else x", wide, x=x, high=high)
    x = builder.formula("low if x < low else x", wide, x=x, low=low)
    rounded = "floor(x * scale + 0.5)" if is_half_up else "rint(x * scale)"
    snapped = builder.formula(f"{rounded} * step", wide, x=x, scale=scale, step=step)
    threshold = overflow_threshold(dtype)
    largest = float(np.nextafter(threshold, np.zeros_like(threshold)))
    # A scale of zero comes from an infinite range, and its NaN should show.
    text = f"snapped if abs(snapped) <= {largest} or scale == 0 else x"
    return builder.formula(text, dtype, snapped=snapped, scale=scale, x=x)


def add_mask(builder: Builder, nodes: Sequence[int]) -> int:
    """The nodes are the inputs of QuantizeAndDequantizeV4Grad."""
    g, x, low, high = nodes
    # A product, not a choice: an infinite gradient outside the range gives NaN, as in TensorFlow.
    text = "g * (1 if low <= x and x <= high else 0)"
    return builder.formula(text, builder.nodes[x].dtype, g=g, low=low, high=high, x=x)
