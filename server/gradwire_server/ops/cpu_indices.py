"""Range checks on index tensors, for every family's CPU kernels."""

import numpy as np

from gradwire._shared.tensors import INT64, Array
from gradwire_server.cpu import jit, lanes
from gradwire_server.cpu.generated import Memory, fail_if, generated
from gradwire_server.cpu.lanes import Lanes
from gradwire_server.cpu.loops import in_vectors
from gradwire_server.device.interface import Workspace
from gradwire_server.ops.elementwise.cpu_functions import as_type
from gradwire_server.ops.faults import outside

_LENGTHS = 8, 1


def checked(
    space: Workspace, name: str, indices: Array, limit: int, *, drops: bool = False
) -> Array:
    """The indices as a vector of int64 in scratch, where no client can change them any more.

    If it `drops` negative ones, they are no fault, and become `limit`.
    """
    copy: Array = space.scratch((indices.size,), INT64)
    least = least_index(drops)
    try:
        space.launch(copy.size, jit.STEP, _copy_within(), copy, indices, least, limit)
    except IndexError:
        raise first_outside(name, indices, least, limit) from None
    return copy


def first_disorder(space: Workspace, values: Array, least_rise: int) -> int | None:
    """The first position whose checked value is not that much above the one before."""
    try:
        space.launch(values.size - 1, jit.STEP, _require_rising(), values, least_rise)
    except IndexError:
        return int(np.argmax(np.diff(values) < least_rise)) + 1
    return None


def first_outside(name: str, indices: Array, least: int, limit: int, stride: int = 1) -> Exception:
    """The error for the first element outside [least, limit). A stride takes a first column."""
    column = indices.ravel()[::stride]
    position = stride * int(np.argmax((column < least) | (column >= limit)))
    return outside(name, indices.shape, position, indices.flat[position], limit)


def least_index(drops: bool) -> int:
    return -(2**63) if drops else 0


def within(index: Lanes, least: Lanes, limit: Lanes) -> Lanes:
    """Emits what `checked` does to an index. `first_outside` words the launch's failure."""
    wide = as_type(index, lanes.INT64)
    is_outside = (wide < least) | (wide >= limit)
    fail_if(is_outside.any() if wide.count else is_outside)
    return wide.intrinsic("umin", limit)


@generated
def _copy_within(
    copy: Memory, indices: Memory, least: Lanes, limit: Lanes, start: Lanes, stop: Lanes
) -> None:
    for at, length in in_vectors(start, stop, _LENGTHS):
        bounds = least.spread(length), limit.spread(length)
        (copy + at).store(within((indices + at).load(length), *bounds))


@generated
def _require_rising(values: Memory, least_rise: Lanes, start: Lanes, stop: Lanes) -> None:
    for at, length in in_vectors(start, stop, _LENGTHS):
        rises = (values + at + 1).load(length) - (values + at).load(length)
        fail_if((rises < least_rise.spread(length)).any())
