"""Lays one call's tensors out in a segment of a client's shared memory."""

import mmap

import numpy as np

from gradwire._shared.declarations.spec import Spec
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import Array, DType, Shape, byte_count
from gradwire._shared.wire import aligned
from gradwire_server.compiler.program import Program
from gradwire_server.device.interface import Backend, DeviceArray


class SegmentLayout:
    def __init__(self, memory: mmap.mmap, program: Program) -> None:
        self._memory = memory
        self._end = 0
        self._only_fetched = set(program.fetch) - program.kept_slots
        # Where each result lies, and those that kernels wrote in place.
        self.offsets: dict[int, int] = {}
        self._in_place: dict[int, Array] = {}

    def next_argument(self, spec: Spec) -> Array:
        view = self._claim(spec.dims, spec.dtype)
        if view is None:
            raise InvalidArgumentError(
                f"the segment has {len(self._memory)} bytes, expected at least "
                f"{self._end + spec.nbytes} for the streamed arguments"
            )
        return view

    def place_result(self, slot: int, shape: Shape, dtype: DType) -> Array | None:
        """Memory for a kernel to write a result to directly, if it is fetched and fits."""
        # A step that had to wait for memory asks again.
        if slot in self._only_fetched and slot not in self._in_place:
            view = self._claim(shape, dtype, slot)
            if view is not None:
                self._in_place[slot] = view
        return self._in_place.get(slot)

    def deliver(self, slot: int, result: DeviceArray, backend: Backend) -> None:
        """Copies a result in, unless it is here already or does not fit."""
        if slot not in self.offsets:
            view = self._claim(result.shape, result.dtype, slot)
            if view is not None:
                backend.copy_out(result, view)

    def _claim(self, shape: Shape, dtype: DType, slot: int | None = None) -> Array | None:
        start, size = self._end, byte_count(dtype, shape)
        if size == 0:
            return np.empty(shape, dtype)
        if start + size > len(self._memory):
            return None
        self._end = aligned(start + size)
        if slot is not None:
            self.offsets[slot] = start
        return np.ndarray(shape, dtype, self._memory, start)
