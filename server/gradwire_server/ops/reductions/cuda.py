"""A tree of passes, whose shape follows from the tensor's alone."""

from collections.abc import Iterator

from gradwire._shared.tensors import FLOAT32, FLOAT64, INT64, INTEGERS, Shape
from gradwire_server.cuda.launch import Kernels
from gradwire_server.device.interface import DeviceArray, Workspace

_KERNELS = Kernels(__file__, (FLOAT32, FLOAT64, *INTEGERS))
_TERMS_PER_THREAD = 32


def _passes(shape: Shape) -> Iterator[tuple[bool, int, tuple[int, ...]]]:
    """For each: whether it is the last, its threads, and the kernel's layout."""
    outer, count, inner = shape
    parts = 0
    while parts != 1:
        parts = -(-count // _TERMS_PER_THREAD)
        size = outer * parts * inner
        yield parts == 1, size, (size, count, parts, inner)
        count = parts


def _reduce(
    space: Workspace, name: str, values: DeviceArray, output: DeviceArray, *options: int
) -> None:
    """`options` are the kernel's option, if it takes one, in an early pass, and in the last one."""
    for is_last, size, layout in _passes(values.shape):
        results = output if is_last else space.scratch((size,), values.dtype)
        option = options[1:] if is_last else options[:1]
        _KERNELS.launch(name, values.dtype, size, values, results, *layout, *option)
        values = results


def total(space: Workspace, values: DeviceArray, output: DeviceArray, divisor: int) -> None:
    _reduce(space, "total", values, output, 1, divisor)


def product(space: Workspace, values: DeviceArray, output: DeviceArray) -> None:
    _reduce(space, "product", values, output)


def extreme(space: Workspace, values: DeviceArray, output: DeviceArray, least: bool) -> None:
    _reduce(space, "extreme", values, output, least, least)


def arg_max(space: Workspace, values: DeviceArray, output: DeviceArray) -> None:
    found = values, None
    for is_last, size, layout in _passes(values.shape):
        results = (
            space.scratch((size,), values.dtype),
            output if is_last else space.scratch((size,), INT64),
        )
        _KERNELS.launch("arg_max", values.dtype, size, *found, *results, *layout)
        found = results
