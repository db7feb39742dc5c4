"""Faults that a GPU's kernels flag on the device, and that the host hears when it next waits."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import INT64, Array
from gradwire_server.compiler.program import Step
from gradwire_server.device.batching import Batched, check_all
from gradwire_server.device.interface import REPORT_SLOTS, Backend, DeviceArray

_MOST_REPORTS = 256
# The tensors that an error's message would quote stay alive outside the budget. Past this size, a
# wait costs little beside the work.
_MOST_HELD_BYTES = 4 << 20

# A step, and what raises if the numbers in its report show a fault.
Expected: TypeAlias = tuple[Step, Callable[[list[int]], None]]


class Reports:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        # In order: tables on the device, and the reports that their first rows hold.
        self._unheard: list[tuple[list[Expected], DeviceArray]] = []
        self._held_bytes = 0
        self._free_rows = 0
        # Changes that have their reports, and whose checks wait to be launched together.
        self.unchecked: list[Batched] = []

    def open(
        self, step: Step, explain: Callable[[list[int]], None], held_bytes: int
    ) -> DeviceArray:
        if not self._free_rows:
            if self._unheard and len(self._unheard[-1][0]) == _MOST_REPORTS:
                self.hear()
            table = self._backend.empty_in_queue((_MOST_REPORTS, REPORT_SLOTS), INT64)
            self._backend.fill(table, np.full(table.shape, -1, INT64))
            self._unheard.append(([], table))
            self._free_rows = _MOST_REPORTS
        reports, table = self._unheard[-1]
        reports.append((step, explain))
        self._held_bytes += held_bytes
        self._free_rows -= 1
        return table[len(reports) - 1]

    def expect(self, reports: list[Expected], table: DeviceArray) -> None:
        """Those of a graph that has just been launched."""
        if reports:
            self._unheard.append((reports, table))
            self._free_rows = 0

    def hear_if_costly(self) -> None:
        if self._held_bytes > _MOST_HELD_BYTES:
            self.hear()

    def launch_checks(self) -> None:
        changes, self.unchecked = self.unchecked, []
        check_all(changes)

    def hear(self) -> None:
        """Raises the earliest fault, as the CPU would have."""
        self.launch_checks()
        unheard = self._unheard
        self._unheard, self._held_bytes, self._free_rows = [], 0, 0
        for reports, table in unheard:
            raise_first_fault(reports, self._backend.to_host(table[: len(reports)]))


def raise_first_fault(reports: list[Expected], table: Array) -> None:
    for (step, explain), numbers in zip(reports, table.tolist(), strict=True):
        try:
            explain(numbers)
        except InvalidArgumentError as error:
            raise step.blame(error) from None
