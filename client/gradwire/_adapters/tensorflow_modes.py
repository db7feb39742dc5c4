"""What TensorFlow is doing around a call. It has no public way to ask."""

import traceback
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from gradwire._adapters.private_parts import find, require_locals
from gradwire._shared.errors import GradwireError

_is_saving = find("tensorflow.python.saved_model.save_context:in_save_context")
_pack_tangents = find("tensorflow.python.eager.forwardprop_util:pack_tangents")
_could_record = find("tensorflow.python.eager.record:could_possibly_record")

NOT_SAVED = (
    "remote: a SavedModel or an exported graph holds neither the client nor the function; save "
    "the weights, build the model again, and use load_weights"
)


def refuse_saving() -> None:
    if _is_saving():
        raise GradwireError(NOT_SAVED)


def refuse_forward_mode_in_a_graph(tensors: Sequence[Any]) -> None:
    """There TensorFlow gives every custom gradient a tangent of zero."""
    if not tf.executing_eagerly() and _pack_tangents(list(tensors)).tangents:
        raise GradwireError("remote: there is no forward mode inside tf.function; use a tape")


def refuse_recomputation() -> None:
    """For a function that may give other results the second time."""
    require_locals("tensorflow:recompute_grad", "inner_recompute_grad")
    if any(x.f_code.co_name == "inner_recompute_grad" for x, _ in traceback.walk_stack(None)):
        raise GradwireError(
            "remote: tf.recompute_grad would run fn again with another dropout mask or with newer "
            "variables; call the layer outside it, or pass the seed and the values as arguments"
        )


def may_be_taping() -> bool:
    """In eager mode."""
    return bool(_could_record())
