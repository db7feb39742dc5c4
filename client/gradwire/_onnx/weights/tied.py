"""Finds initializers that are copies of one weight, whole or in parts."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from gradwire._graph import builders as ops
from gradwire._graph.nodes import Expression
from gradwire._onnx.tensors import Tensor, constant
from gradwire._onnx.weights import patterns
from gradwire._onnx.weights.exporters import is_made_up, module_of
from gradwire._onnx.weights.roles import Role, Roles
from gradwire._shared import mapped
from gradwire._shared.tensors import Array

# The older exporter numbers a module's later calls.
_LATER_CALL = re.compile(r"_\d+(?=\.|$)")


class Copy(NamedTuple):
    """How an initializer follows from its weight: as it is, transposed, or by a lookup."""

    weight: str
    is_transposed: bool = False
    indices: Array | None = None
    axis: int = 0

    def array(self, weight: Array) -> Array:
        if self.indices is not None:
            return np.take(weight, self.indices, self.axis)
        return np.ascontiguousarray(weight.T) if self.is_transposed else weight

    def tensor(self, weight: Expression) -> Tensor:
        if self.indices is not None:
            return Tensor(ops.gather_v2(weight, constant(self.indices), self.axis))
        return Tensor(weight, (1, 0) if self.is_transposed else None)


class Ties:
    def __init__(
        self,
        arrays: Mapping[str, Array],
        roles: Roles,
        sources: Mapping[str, list[str]],
        origins: Mapping[str, str | None],
    ) -> None:
        """`sources` are the parameters that the exporter gives for each array."""
        self._arrays, self._roles, self._sources, self._origins = arrays, roles, sources, origins
        self._varied = [name for name, x in arrays.items() if patterns.is_varied(x)]
        # Layers that were copied with their first values, as nn.TransformerEncoder's are.
        self._has_clones = any(origins.get(x) and not is_made_up(x) for x in self._varied)

    def whole_copies(self, role_of: Callable[[str], Role]) -> Iterator[tuple[str, Copy]]:
        seen: dict[tuple[tuple[int, ...], bytes], list[str]] = defaultdict(list)
        # A table is the weight, so that it keeps its layout. Then so is one with a real name.
        names = sorted(self._varied, key=lambda x: (role_of(x) is not Role.TABLE, is_made_up(x)))
        for name in names:
            array = self._arrays[name]
            alike = seen[_glance(array)]
            # The latest few will do, since copied layers tie with none of each other.
            copies = [Copy(x, True) for x in seen[_glance(array.T)][:8] if array.ndim == 2]
            copies += [Copy(x) for x in alike[-8:]]
            if copy := next((x for x in copies if self._is_tied(name, x)), None):
                yield name, copy
            else:
                alike.append(name)

    def _is_tied(self, name: str, copy: Copy) -> bool:
        array, weight = self._arrays[name], self._arrays[copy.weight]
        if not patterns.are_equal(array.T if copy.is_transposed else array, weight):
            return False
        if self._sources[name] and self._sources[copy.weight]:
            return self._sources[name] == self._sources[copy.weight]
        if copy.is_transposed:
            return not patterns.are_equal(array, weight)
        # The older exporter folds a parameter anew at each use, and then merges what is equal.
        if not (is_made_up(name) and is_made_up(copy.weight)):
            return False
        ours, theirs = ([x.node for x in self._roles.reads[k]] for k in (name, copy.weight))
        modules = {_LATER_CALL.sub("", module_of(node)) for node in (*ours, *theirs)}
        if len(modules) == 1 and "" not in modules:
            return True
        is_bare_matrix = any(
            x.node.kind == "MatMul" and x.position and not self._roles.bias_of(x.node)
            for x in self._roles.reads[name]
        )
        return bool(self._origins.get(name)) and not self._has_clones and not is_bare_matrix


def repeated_part(array: Array, weight: str) -> tuple[Array, Copy] | None:
    """The weight behind a folded tensor, if the exporter has repeated its values there."""
    if array.ndim < 3 or not patterns.is_varied(array):
        return None
    # A class token, for a batch of fixed size.
    if len(array) > 1 and all(patterns.are_equal(x, array[0]) for x in array[1:]):
        return array[:1], Copy(weight, indices=np.zeros(len(array), np.int64))
    # Biases by relative position, which are the same all along the diagonal after a class token.
    side, diagonal = array.shape[-1], np.diagonal(array, 0, -2, -1)[..., 1:]
    if side != array.shape[-2] or side < 3 or not all((x == x[..., :1]).all() for x in diagonal):
        return None
    columns = array.reshape(-1, side * side).astype(np.float64)
    _, firsts, indices = np.unique(columns, True, True, axis=1)
    table = array.reshape(*array.shape[:-2], -1)[..., firsts]
    copy = Copy(weight, indices=indices.reshape(side, side).astype(np.int64), axis=array.ndim - 2)
    return np.ascontiguousarray(table), copy


def _glance(array: Array) -> tuple[tuple[int, ...], bytes]:
    """Equal for equal arrays. It reads only the ends, which spares a mapped file's other pages."""
    ends = array.flat[:16].tobytes() + array.flat[-16:].tobytes()
    mapped.release(array)
    return array.shape, ends
