"""Faults that a GPU's kernels flag on the device, and that the host hears when it next waits."""

from collections.abc import Callable

import numpy as np

from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import INT64
from gradwire_server.compiler.program import Step
from gradwire_server.device.interface import REPORT_SLOTS, Backend, DeviceArray

_MOST_REPORTS = 256
# The tensors that an error's message would quote stay alive outside the budget. Past this size, a
# wait costs little beside the work.
_MOST_HELD_BYTES = 4 << 20


class Reports:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._unheard: list[tuple[Step, Callable[[list[int]], None]]] = []
        self._held_bytes = 0
        self._slots: DeviceArray = None

    def open(
        self, step: Step, explain: Callable[[list[int]], None], held_bytes: int
    ) -> DeviceArray:
        if not self._unheard or len(self._unheard) == _MOST_REPORTS:
            self.hear()
            self._slots = self._backend.empty_in_queue((_MOST_REPORTS, REPORT_SLOTS), INT64)
            self._backend.fill(self._slots, np.full(self._slots.shape, -1, INT64))
        self._unheard.append((step, explain))
        self._held_bytes += held_bytes
        return self._slots[len(self._unheard) - 1]

    def hear_if_costly(self) -> None:
        if self._held_bytes > _MOST_HELD_BYTES:
            self.hear()

    def hear(self) -> None:
        """Raises the earliest fault, as the CPU would have."""
        unheard, slots = self._unheard, self._slots
        self._unheard, self._held_bytes, self._slots = [], 0, None
        if unheard:
            found = self._backend.to_host(slots[: len(unheard)]).tolist()
            for (step, explain), numbers in zip(unheard, found, strict=True):
                try:
                    explain(numbers)
                except InvalidArgumentError as error:
                    raise step.blame(error) from None
