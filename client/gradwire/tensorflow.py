"""gradwire ops as a Keras layer that also works under `tf.GradientTape` and `tf.function`."""

import inspect
from collections.abc import Callable
from typing import Any, NoReturn

import keras
import numpy as np
import tensorflow as tf

from gradwire._adapters import keras_masks, tensorflow_calls, tracing
from gradwire._adapters.nesting import TensorFinder
from gradwire._connection.client import Client
from gradwire._graph.nodes import Placeholder
from gradwire._graph.operands import require_unmasked
from gradwire._shared.errors import GradwireError

__all__ = ["remote"]


def remote(client: Client, fn: Callable[..., Any]) -> Callable[..., Any]:
    """Turns a function of expressions into a Keras layer that tapes differentiate, nested too.

    Tensors and arrays, in any nesting, reach `fn` as expressions with a `shape` and a `dtype`;
    other values reach it as they are. It returns any nesting of expressions. The backward call
    sends the inputs again. Keras's masks pass through, or reach a parameter `mask` of `fn`. A model
    that holds the layer is not compiled with XLA, and cannot be exported.
    """
    tracing.require_remote(client, fn)
    return _Remote(client, fn)


@keras.utils.register_keras_serializable("gradwire", "Remote")
class _Remote(keras.layers.Layer):  # type: ignore[misc]
    def __init__(self, client: Client, fn: Callable[..., Any]) -> None:
        super().__init__(name=f"remote_{keras.backend.get_uid('remote')}")
        self._client, self._fn = client, fn
        parameters = inspect.signature(fn).parameters
        self._phase = _Phase(name="phase") if "training" in parameters else None
        self._takes_mask = "mask" in parameters
        self.built = self.supports_masking = True
        # XLA cannot compile a call back into Python.
        self.supports_jit = False

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        # Keras's own would cast the tensors, and refuse plain values among them.
        if not (symbolic := _SYMBOLIC.tensors((args, kwargs))):
            return self.call(*args, **kwargs)
        kwargs = self._with_mask(args, kwargs)
        outputs = keras.Operation.symbolic_call(self, *args, **kwargs)
        if keras_masks.masks_of(symbolic):
            keras_masks.attach(self._read(args, kwargs)[2], _SYMBOLIC.tensors(outputs))
        return outputs

    # AutoGraph would try to rewrite all of the client.
    @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
    def call(self, /, *args: Any, **kwargs: Any) -> Any:
        trace, given, masks = self._read(args, self._with_mask(args, kwargs))
        tensors = [tf.convert_to_tensor(x) for x in given]
        outputs = tensorflow_calls.layer(self._client, trace, tensors)
        keras_masks.attach(masks, outputs)
        return trace.nested(outputs)

    def _read(self, args: Any, kwargs: Any) -> tuple[tracing.LayerTrace, list[Any], list[Any]]:
        """With its inputs, and its outputs' masks."""
        if self._phase is not None and (training := self._phase(tf.zeros(0))) is not None:
            kwargs = self._filled_in(args, kwargs, "training", training)
        is_mixed = self.compute_dtype != self.variable_dtype
        call = tracing.LayerCall(self._fn, args, kwargs)
        trace = tracing.read(call, _TENSORFLOW, mixed_precision=is_mixed)
        given = trace.take_tensors()
        return trace, given, keras_masks.for_outputs(trace, given, self._takes_mask)

    def _with_mask(self, args: Any, kwargs: Any) -> Any:
        if not self._takes_mask:
            return kwargs
        masks = keras_masks.masks_of(_TENSORFLOW.arguments.tensors((args, kwargs)))
        if not masks:
            return kwargs
        return self._filled_in(args, kwargs, "mask", masks if masks[1:] else masks[0])

    def _filled_in(self, args: Any, kwargs: Any, name: str, value: Any) -> Any:
        bound = inspect.signature(self._fn).bind_partial(*args, **kwargs)
        return kwargs if name in bound.arguments else kwargs | {name: value}

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name}

    @classmethod
    def from_config(cls, config: Any) -> NoReturn:
        raise GradwireError(
            "remote: a model's file holds neither the client nor the function; build the model "
            "again, and use load_weights"
        )


class _Phase(keras.layers.Layer):  # type: ignore[misc]
    """Gives the `training` that Keras hands down from the layers around it."""

    def call(self, inputs: Any, training: Any = None) -> Any:
        return training


def _is_tensorflows(value: Any) -> bool:
    """Keras's variables are not tensors, but convert to them."""
    return bool(tf.is_tensor(value) or hasattr(type(value), "__tf_tensor__"))


def _is_tensor(value: Any) -> bool:
    return tracing.is_numeric_array(value) or _is_tensorflows(value)


def _stand_in(label: str, value: Any) -> Placeholder:
    if isinstance(value, np.ndarray):
        require_unmasked(label, value)
        return tracing.placeholder(label, value.dtype, value.shape)
    if isinstance(value, keras.KerasTensor):
        return tracing.placeholder(label, tf.as_dtype(value.dtype).as_numpy_dtype, value.shape)
    # A variable's dtype depends on the layer that reads it.
    tensor = tf.convert_to_tensor(value)
    shape = None if tensor.shape.rank is None else tuple(tensor.shape)
    return tracing.placeholder(label, tensor.dtype.as_numpy_dtype, shape)


_TENSORFLOW = tracing.Framework(
    TensorFinder(_is_tensor, tf.nest.flatten, tf.nest.map_structure),
    _is_tensorflows,
    _stand_in,
    lambda: tf.random.uniform([2], maxval=2**62, dtype=tf.int64),
)
_SYMBOLIC = _TENSORFLOW.arguments._replace(is_tensor=lambda x: type(x).__name__ == "KerasTensor")
