"""`x[i]` is a slice, whose bounds a batch must share. As a gather, it takes an `i` for each."""

import numpy as np

from gradwire._graph import builders, rule_kit
from gradwire._graph.grad import backpropagate
from gradwire._graph.inference import spec_of
from gradwire._graph.nodes import Expression, Step
from gradwire._graph.sums import dense
from gradwire._shared.declarations.op import Use
from gradwire._shared.declarations.slicing import MASKS
from gradwire._shared.tensors import INT64


def as_gathers(step: Step) -> Expression | None:
    """The same value, if it is a slice or its gradient, and only single indices are unknown."""
    if step.op.name not in ("StridedSlice", "StridedSliceGrad"):
        return None
    u = step.op.use(step.by_input(step.inputs), step.attrs)
    unknown = sum([1 << at for at, x in enumerate(spec_of(u.begin).elements) if x is None])
    indices = u.shrink_axis_mask & ~(u.ellipsis_mask | u.new_axis_mask)
    steps = rule_kit.known(u.strides)
    if unknown & ~indices or rule_kit.known(u.end) is None or steps is None:
        return None
    if any(unknown >> at & 1 and stride != 1 for at, stride in enumerate(steps)):
        return None
    if step.op.name == "StridedSlice":
        return _gathered(u.input, u, unknown)
    zeros = builders.fill(u.shape, u.dy.dtype.type(0))
    picked = _gathered(zeros, u, unknown)
    dy = builders.require_shape(u.dy, rule_kit.shape_of(picked), label="dy")
    (gradient,) = backpropagate([(picked, dy)], [zeros], given=[zeros, *step.inputs])
    return None if gradient is None else dense(gradient, zeros)


def _gathered(x: Expression, u: Use, unknown: int) -> Expression:
    """The slice first takes the whole of each axis that has a bit in `unknown`."""
    begin = [first or 0 for first in spec_of(u.begin).elements]
    masks = {name: getattr(u, name) for name in MASKS}
    masks["begin_mask"] |= unknown
    masks["end_mask"] |= unknown
    masks["shrink_axis_mask"] &= ~unknown
    if unknown != (1 << len(begin)) - 1:
        x = builders.strided_slice(x, np.array(begin, INT64), u.end, u.strides, **masks)
    dropped = masks["shrink_axis_mask"] & ~(u.ellipsis_mask | u.new_axis_mask)
    kept = [at for at in range(len(begin)) if not dropped >> at & 1]
    skipped = rule_kit.rank(x) - len(kept)
    for place, at in reversed(list(enumerate(kept))):
        if unknown >> at & 1:
            axis = place + skipped * bool(u.ellipsis_mask % (1 << at))
            index = rule_kit.as_dtype(u.begin, INT64)[at]
            wrapped = builders.select_v2(index < 0, index + rule_kit.dims(x)[axis], index)
            x = builders.gather_v2(x, wrapped, axis)
    return x
