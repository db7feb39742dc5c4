"""What TensorFlow is doing around a call. It has no public way to ask."""

import traceback
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import forwardprop_util, record
from tensorflow.python.saved_model import save_context

from gradwire._shared.errors import GradwireError

NOT_SAVED = (
    "remote: a SavedModel or an exported graph holds neither the client nor the function; save "
    "the weights, build the model again, and use load_weights"
)


def refuse_saving() -> None:
    if save_context.in_save_context():
        raise GradwireError(NOT_SAVED)


def refuse_forward_mode_in_a_graph(tensors: Sequence[Any]) -> None:
    """There TensorFlow gives every custom gradient a tangent of zero."""
    if not tf.executing_eagerly() and forwardprop_util.pack_tangents(list(tensors)).tangents:
        raise GradwireError("remote: there is no forward mode inside tf.function; use a tape")


def refuse_recomputation() -> None:
    """For a function that may give other results the second time."""
    if any(x.f_code.co_name == "inner_recompute_grad" for x, _ in traceback.walk_stack(None)):
        raise GradwireError(
            "remote: tf.recompute_grad would run fn again with another dropout mask or with newer "
            "variables; call the layer outside it, or pass the seed and the values as arguments"
        )


def may_be_taping() -> bool:
    """In eager mode."""
    return bool(record.could_possibly_record())
