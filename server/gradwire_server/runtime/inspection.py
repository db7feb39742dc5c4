"""check_numerics and profile. A call that asks for neither has no `Inspector`."""

import math
from collections import defaultdict
from collections.abc import Callable
from time import perf_counter
from types import SimpleNamespace
from typing import Any, TypeAlias

from gradwire._shared.declarations.spec import Spec
from gradwire._shared.tensors import FLOATS, DType
from gradwire_server.compiler.program import Step, slots_of
from gradwire_server.device.interface import DeviceArray
from gradwire_server.runtime.workspace import CallWorkspace

KernelSource: TypeAlias = Callable[[tuple[str, DType]], Callable[..., Any]]


class Inspector:
    def __init__(self, *, checks_numerics: bool, profiles: bool) -> None:
        self.checks_numerics = checks_numerics
        self.profiles = profiles
        self.seconds: defaultdict[Step, float] = defaultdict(float)
        self._extremes: dict[int, float] = {}

    def run(
        self,
        space: CallWorkspace,
        step: Step,
        compute: Callable[[], Any],
        tensors: list[DeviceArray],
        kernels: KernelSource,
    ) -> Any:
        started = perf_counter()
        outputs = compute()
        space.backend.synchronize()
        space.wait()
        seconds = perf_counter() - started
        # A step in place always checks itself.
        if self.checks_numerics and not step.is_in_place:
            self._check(space, step, outputs, tensors, kernels)
        self.count(step, seconds)
        return outputs

    def count(self, step: Step, seconds: float) -> None:
        self.seconds[step] += seconds

    def _check(
        self,
        space: CallWorkspace,
        step: Step,
        outputs: Any,
        tensors: list[DeviceArray],
        kernels: KernelSource,
    ) -> None:
        def fault(slot: int, array: DeviceArray) -> float:
            if slot not in self._extremes:
                self._extremes[slot] = _worst(space, array, kernels)
            return self._extremes[slot]

        pairs = zip(step.op.inputs, step.inputs, strict=True)
        inputs = [slot for input, entry in pairs if not input.is_read for slot in slots_of(entry)]
        for output, slot, array in zip(step.op.outputs, step.outputs, outputs, strict=True):
            value = fault(slot, array)
            if not math.isfinite(value) and all(
                math.isfinite(fault(s, tensors[s])) for s in inputs
            ):
                raise step.blame(
                    f"{output.name} holds {'NaN' if math.isnan(value) else 'infinity'}, "
                    "though every input is finite (check_numerics)"
                )


def _worst(space: CallWorkspace, array: DeviceArray, kernels: KernelSource) -> float:
    """NaN or an infinity if it holds one. Either would be its maximum or its minimum."""
    if array.dtype not in FLOATS or array.size == 0:
        return 0.0
    ends = []
    for name in ("Max", "Min"):
        with space.giving([Spec(array.dtype, ())]):
            kernel = kernels((name, array.dtype))
            (end,) = kernel(space, array.reshape(-1), (0,), SimpleNamespace(keep_dims=False))
            ends.append(float(space.read(end)))
    return next((end for end in ends if not math.isfinite(end)), 0.0)
