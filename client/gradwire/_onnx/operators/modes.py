"""The operators that have a training mode."""

from typing import Any, Literal, cast

from gradwire._graph import builders as ops
from gradwire._graph.nodes import Output
from gradwire._graph.rule_kit import as_dtype, shape_of
from gradwire._graph.seeds import note_mask
from gradwire._onnx.operators.table import Flag, Takes, Use, operator
from gradwire._onnx.tensors import Tensor, value_of
from gradwire._shared.declarations.spec import require
from gradwire._shared.tensors import BOOL, FLOAT32, FLOATS, compute_dtype

_FIRST_WITH_BOOL_MASK, _FIRST_WITH_TRAINING_MODE = 10, 14


@operator(
    "Dropout",
    Takes.TENSORS,
    limits="It drops if `training_mode` is true and `training` is on, or if the caller feeds a "
    "true `training_mode`. The call's seed takes the place of `seed`.",
)
def _dropout(
    x: Tensor,
    rate: Tensor | None = None,
    training_mode: Tensor | None = None,
    *,
    ratio: float = 0.5,
    seed: int = 0,
    use: Use,
) -> list[Tensor]:
    known = ratio if rate is None else value_of(rate.stored)
    if training_mode is None or not use.training or 0 in (value_of(training_mode.stored), known):
        one = (BOOL if use.opset >= _FIRST_WITH_BOOL_MASK else x.dtype).type(1)
        return [x, x.like(ops.fill(shape_of(x.stored), one))]
    require(x.dtype in FLOATS, "the dtype of data", x.dtype.name, "a float")
    require(known is None or 0 <= known <= 1, "ratio", known, "a number in [0, 1]")
    share: Any = FLOAT32.type(ratio) if rate is None else ops.reshape(rate.widened.stored, [])
    share = ops.select_v2(ops.reshape(training_mode.stored, []), ops.stop_gradient(share), 0)
    draw = ops.stateless_random_uniform(shape_of(x.stored), use.seed())
    note_mask(cast(Output, draw))
    kept, wide = draw >= as_dtype(share, FLOAT32), x.widened.stored
    gain = ops.div_no_nan(wide.dtype.type(1), 1 - as_dtype(share, wide.dtype))
    return [x.like(as_dtype(ops.select_v2(kept, wide * gain, 0), x.dtype)), x.like(kept)]


def has_batch_statistics(training_mode: int, use: Use) -> bool:
    """Before there was `training_mode`, more outputs were what asked for it."""
    is_asked = training_mode if use.opset >= _FIRST_WITH_TRAINING_MODE else use.outputs > 1
    return use.training and bool(is_asked)


@operator(
    "BatchNormalization",
    Takes.TENSORS,
    limits="It uses the batch's statistics if the node is in training mode and `training` is on.",
)
def _batch_normalization(
    x: Tensor,
    *vectors: Tensor,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: Literal[1] = 1,
    training_mode: Flag = 0,
    use: Use,
) -> list[Any]:
    is_last = x.rank < 2 or x.order[-1] == 1
    image = ops.expand_dims(x.stored, -1) if x.rank < 2 else x.stored if is_last else x.plain
    is_training = has_batch_statistics(training_mode, use)
    wide = [as_dtype(vector.plain, compute_dtype(x.dtype)) for vector in vectors]
    found = ops.fused_batch_norm_v3(
        image,
        *wide,
        epsilon=epsilon,
        data_format="NHWC" if is_last else "NCHW",
        is_training=is_training,
    )
    y = ops.reshape(found.y, shape_of(x.stored)) if x.rank < 2 else found.y
    moving = used = wide[2:]
    if is_training:
        # ONNX moves toward the variance that was used, which is divided by n and not by n - 1.
        used = [found.reserve_space_1, found.reserve_space_2]
        moving = [a * momentum + b * (1 - momentum) for a, b in zip(moving, used, strict=True)]
    statistics = [as_dtype(each, vectors[2].dtype) for each in (*moving, *used)]
    return [x.like(y) if is_last else y, *statistics[: max(use.outputs - 1, 2 * is_training)]]
