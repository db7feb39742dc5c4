"""Keys are looked up on the host, whichever device has the rows."""

import math
from typing import Any

import numpy as np

from gradwire._shared.declarations.spec import require
from gradwire._shared.tensors import INT32, INT64, Array, DType, Shape, byte_count
from gradwire_server.device.interface import DeviceArray, Workspace
from gradwire_server.ops import part

# Between two such slices a call can be cancelled.
_KEYS_A_SLICE = 1 << 20


def _host_output(space: Workspace, shape: Shape, dtype: DType, index: int) -> Array:
    if space.kind == "cpu":
        return space.result(index)  # type: ignore[no-any-return]
    space.charge(byte_count(dtype, shape))
    return np.empty(shape, dtype)


def _on_device(space: Workspace, *outputs: Array) -> list[DeviceArray]:
    return list(outputs if space.kind == "cpu" else map(space.upload, outputs))


def _distinct_keys(space: Workspace, indices: DeviceArray, attrs: Any) -> list[DeviceArray]:
    given, index = space.read(indices).reshape(-1), part("tables", "cpu_index")
    places = _host_output(space, indices.shape, INT32, 0)
    keys = _host_output(space, given.shape, INT64, 1)
    count = _host_output(space, (), INT64, 2)
    size = 1 << math.ceil(math.log2(max(2, 1.25 * given.size)))
    space.charge(size * INT32.itemsize)
    seen, count[...] = np.zeros(size, INT32), 0
    for start in range(0, given.size, _KEYS_A_SLICE):
        own = slice(start, start + _KEYS_A_SLICE)
        arguments = given[own], places.reshape(-1)[own], keys, int(count), seen, index.SECRET
        count[...] = index.list_distinct(*arguments)
        space.parallel(1, lambda _: None)
    if attrs.must_differ and count < given.size:
        repeat = int(given[np.argmax(places.reshape(-1) != np.arange(given.size))])
        require(False, "a key that indices holds twice", repeat, "each once, with its rows summed")
    return _on_device(space, places, keys, count)


def _find_keys(space: Workspace, keys: DeviceArray, count: DeviceArray, attrs: Any) -> Any:
    size, slots = int(space.read(count)), _host_output(space, keys.shape, INT64, 0)
    space.table(attrs.table).find(space.read(keys)[:size], slots[:size])
    return _on_device(space, slots)


def _read_rows(space: Workspace, _: Any, keys: Any, slots: Any, count: Any, attrs: Any) -> Any:
    size, rows = int(space.read(count)), space.result()
    space.table(attrs.table).read(attrs.suffix, keys[:size], slots[:size], rows)
    return (rows,)


def _store_rows(space: Workspace, rows: Any, state: list[Any], *others: Any) -> Any:
    keys, slots, count, enabled, attrs = others
    size = int(space.read(count))
    if enabled != (0,):
        values = dict(zip(("", *attrs.suffixes), (rows, *state), strict=True))
        space.table(attrs.table).store(space.read(keys)[:size], space.read(slots)[:size], values)
    return (space.upload(np.array(size, INT64)),)


KERNELS = {
    "DistinctKeys": _distinct_keys,
    "FindKeys": _find_keys,
    "ReadRows": _read_rows,
    "StoreRows": _store_rows,
}
