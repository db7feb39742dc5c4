"""Runs an op's NumPy reference: for load tests, and to fold shape arithmetic before a run."""

from typing import Any

import numpy as np

from gradwire._shared.declarations.op import Example, Op, Role, Use, named_entries
from gradwire._shared.declarations.spec import Spec
from gradwire._shared.tensors import INT32, Array, compute_dtype


def split_example(op: Op, example: Example) -> tuple[list[Any], dict[str, Any]]:
    """Its inputs in order, with plain integers as arrays, and its attrs."""
    inputs = []
    for input in op.inputs:
        value = example.get(input.name)
        plain = input.role is Role.INDICES and isinstance(value, (int, list))
        inputs.append(np.array(value, INT32) if plain else value)
    given = [attr for attr in op.attrs if attr.name in example]
    return inputs, {attr.name: attr.on_the_wire(example[attr.name]) for attr in given}


def expected(op: Op, example: Example) -> list[Array]:
    """The reference sees 16-bit floats as float32, and an input that is read as a list."""
    assert op.reference is not None
    inputs, attrs = split_example(op, example)

    def prepared(is_read: bool, value: Any) -> Any:
        if type(value) is list:
            return [prepared(is_read, entry) for entry in value]
        if value is None or is_read:
            return value if value is None else value.tolist()
        return value.astype(compute_dtype(value.dtype), copy=False)

    arrays = [prepared(i.is_read, value) for i, value in zip(op.inputs, inputs, strict=True)]
    with np.errstate(all="ignore"):
        results = op.reference(op.use(arrays, attrs))
        results = results if len(op.outputs) > 1 else [results]
        dtypes = op.output_dtypes(inputs, attrs)
        return [np.asarray(x).astype(dtype) for x, dtype in zip(results, dtypes, strict=True)]


def fold_moved(op: Op, use: Use) -> tuple[Any, ...] | None:
    """For an op that only moves elements, some of which may be unknown."""
    return _folded(op, use, in_part=True)


def fold_computed(op: Op, use: Use) -> tuple[Any, ...] | None:
    if op.refuses is not None:
        name, least, greatest = op.refuses
        # The kernel words the error.
        if any(n is None or least <= n <= greatest for n in getattr(use, name).values or ()):
            return None
    return _folded(op, use, in_part=False)


def _folded(op: Op, use: Use, in_part: bool) -> tuple[Any, ...] | None:
    def array_of(spec: Spec, is_read: bool) -> Any:
        dtype = object if in_part else spec.dtype
        array = np.array(spec.elements, dtype).reshape(spec.dims)
        return array.tolist() if is_read else array

    inputs = []
    for input in op.inputs:
        specs = [spec for _, spec in named_entries("", getattr(use, input.name))]
        if in_part and not input.is_read:
            usable = any(spec.values for spec in specs) and all(None not in s.shape for s in specs)
        else:
            usable = all(spec.has_all_values for spec in specs)
        if not usable:
            return None
        arrays = [array_of(spec, input.is_read) for spec in specs]
        inputs.append(arrays if input.repeated else arrays[0])
    assert op.reference is not None
    with np.errstate(all="ignore"):
        result = op.reference(op.use(inputs, {name: getattr(use, name) for name in op.defaults}))
    return tuple(np.ravel(result).tolist())
