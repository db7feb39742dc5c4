"""Gives arrays from files the form that an input takes, where only one can be meant."""

from collections.abc import Mapping, Sequence
from typing import Any

import click
import numpy as np

from gradwire._shared.declarations.op import Op, Role
from gradwire._shared.tensors import (
    BFLOAT16,
    BOOL,
    DTYPES,
    FLOAT64,
    FLOATS,
    INT64,
    Array,
    DType,
    compute_dtype,
)
from gradwire.v1.state_pb2 import Parameter


def for_function(values: Mapping[str, Any], inputs: Sequence[Parameter]) -> dict[str, Any]:
    found = dict(values)
    for input in (x for x in inputs if x.name in values):
        label, value = f"the input {input.name!r}", values[input.name]
        is_file = isinstance(value, np.ndarray)
        # A literal's numbers stay as they were typed, and take the dtype when they are sent.
        array = _with_rank(label, value if is_file else np.array(value, object), input)
        if is_file and input.name == "labels" and _are_flags(array):
            # Those of the binary loss, which no scale could be missing from.
            array = array.astype(INT64)
        found[input.name] = (
            as_dtype(label, array, DTYPES[input.dtype]) if is_file else array.tolist()
        )
    return found


def for_op(op: Op, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """An op runs in the dtype of its files. Beside narrower floats, float64 is NumPy's default."""
    found = dict(arguments)
    files = {x: found[x.name] for x in op.inputs if isinstance(found.get(x.name), np.ndarray)}
    dtypes = [array.dtype for input, array in files.items() if input.role is Role.VALUES]
    narrow = next((x for x in dtypes if x in FLOATS and x != FLOAT64), None)
    for input, array in files.items():
        dtype = array.dtype
        if input.role is Role.INDICES:
            is_column = input.name == "labels" and array.shape[1:] == (1,)
            array, dtype = array[:, 0] if is_column else array, INT64 if dtype in FLOATS else dtype
        elif input.role is Role.FLAGS:
            dtype = BOOL
        elif dtype == FLOAT64 and narrow is not None:
            dtype = compute_dtype(narrow) if input.role is Role.WIDE else narrow
        found[input.name] = as_dtype(f"{op.name}: {input.name}", array, dtype)
    return found


def _with_rank(label: str, array: Array, input: Parameter) -> Array:
    extra, is_labels = array.ndim - input.rank, input.name == "labels"
    if extra == 1 and array.shape[-1] == 1:
        return array[..., 0]
    if is_labels and extra == -1 and DTYPES[input.dtype] in FLOATS:
        # The server refuses it unless the model has one output for each example.
        return array[..., None]
    if is_labels and extra == 1 and DTYPES[input.dtype] not in FLOATS:
        raise click.ClickException(
            f"{label} has shape {list(array.shape)}, expected rank {input.rank} with the number of "
            "a class in each place; of one-hot labels, take the argmax"
        )
    return array


def _are_flags(array: Array) -> bool:
    return _are_small_integers(array.dtype) and bool(np.isin(array, (0, 1)).all())


def _are_small_integers(dtype: DType) -> bool:
    return dtype.kind in "iu" and dtype.itemsize <= 2


def as_dtype(label: str, array: Array, dtype: DType) -> Array:
    """Floats are rounded to a float dtype, and nothing else may change a value."""
    came = array.dtype
    if came == dtype:
        return array
    is_float = came.kind == "f" or came == BFLOAT16
    if not is_float and came.kind not in "biu":
        raise click.ClickException(f"{label} holds {came.name} values, expected {dtype.name}")
    if dtype in FLOATS and _are_small_integers(came):
        raise click.ClickException(
            f"{label} is {came.name}, expected {dtype.name}; pixels and sound in {came.name} need "
            "the scale that the model was trained with, so convert them first"
        )
    with np.errstate(over="ignore", invalid="ignore"):
        converted = array.astype(dtype)
        if is_float and dtype in FLOATS:
            changed = np.isinf(converted) & np.isfinite(array)
        else:
            changed = (converted.astype(came) != array) | ((converted < 0) != (array < 0))
    if changed.any():
        place = tuple(map(int, np.unravel_index(changed.argmax(), array.shape)))
        kind = "0 and 1" if dtype == BOOL else f"values that {dtype.name} can hold"
        raise click.ClickException(
            f"{label} has {array[place]!s} at {list(place)}, expected only {kind}"
        )
    return converted
