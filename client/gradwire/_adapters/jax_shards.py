"""Inside `shard_map`, a type says along which of the mesh's axes its value varies.

A result that claimed to be the same on every device would get a wrong gradient.
"""

from collections.abc import Sequence
from typing import Any

import jax


def varying_alike(arrays: Sequence[Any]) -> Sequence[Any]:
    """JAX then sums the gradient of an input that all devices share."""
    own = [_axes(x.aval) if isinstance(x, jax.core.Tracer) else frozenset() for x in arrays]
    if not (every := frozenset().union(*own)):
        return arrays
    return [_varied(x, tuple(every - axes)) for x, axes in zip(arrays, own, strict=True)]


def result_type(like: Any, inputs: Sequence[Any]) -> Any:
    """`inputs` are types that vary alike."""
    if not (inputs and _axes(first := inputs[0])):
        return jax.core.ShapedArray(like.shape, like.dtype)
    whole = jax.sharding.NamedSharding(first.sharding.mesh, jax.sharding.PartitionSpec())
    return first.update(shape=like.shape, dtype=like.dtype, weak_type=False, sharding=whole)


def _axes(aval: Any) -> frozenset[Any]:
    """Versions of JAX keep them in different places, and the oldest not at all."""
    manual = getattr(aval, "manual_axis_type", None)
    return frozenset(getattr(aval, "vma", ()) if manual is None else manual.varying)


def _varied(x: Any, axes: tuple[Any, ...]) -> Any:
    if hasattr(jax.lax, "pcast"):
        return jax.lax.pcast(x, axes, to="varying")
    return jax.lax.pvary(x, axes)
