"""Passes Keras's masks through a layer. A mask rides on its tensor as an attribute."""

from collections.abc import Sequence
from typing import Any

from gradwire._adapters import positions
from gradwire._adapters.tracing import LayerTrace
from gradwire._graph.inference import known_shape
from gradwire._graph.origins import located
from gradwire._shared.declarations.spec import shapes_agree
from gradwire._shared.errors import GradwireError

_ADVICE = "give fn a parameter `mask`, and leave the padding out with it"


def masks_of(tensors: Sequence[Any]) -> list[Any]:
    """Each distinct one."""
    found = {id(mask): mask for mask in map(_mask_of, tensors) if mask is not None}
    return list(found.values())


def for_outputs(trace: LayerTrace, tensors: Sequence[Any], takes_mask: bool) -> list[Any]:
    """A mask or None for each output. `tensors` are the trace's inputs."""
    found: list[Any] = [None] * len(trace.outputs)
    for mask in masks_of(tensors):
        pairs = zip(trace.inputs, tensors, strict=True)
        masked, axes = [x for x, tensor in pairs if _mask_of(tensor) is mask], len(mask.shape)
        nodes = positions.computed_from(masked, trace.outputs)
        if not takes_mask and (step := positions.first_to_mix(nodes, axes)):
            message = f"remote: an input has a Keras mask, which {step.op.name} ignores; {_ADVICE}"
            raise GradwireError(located(message, step.origin))
        reached, like = set(nodes), known_shape(masked[0]) or ()
        for position, (output, shape) in enumerate(zip(trace.outputs, trace.shapes, strict=True)):
            is_sequence = (
                shape and len(shape) == len(like) and shapes_agree(shape[:axes], like[:axes])
            )
            if output not in reached or (takes_mask and not is_sequence):
                continue
            if found[position] is None:
                found[position] = mask
            elif not takes_mask:
                raise GradwireError(
                    f"remote: a result joins inputs with two Keras masks; {_ADVICE}"
                )
    return found


def attach(masks: Sequence[Any], outputs: Sequence[Any]) -> None:
    for mask, output in zip(masks, outputs, strict=True):
        if mask is not None:
            output._keras_mask = mask


def _mask_of(tensor: Any) -> Any:
    return getattr(tensor, "_keras_mask", None)
