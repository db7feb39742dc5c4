"""Sums and maxima that a generated loop keeps in registers."""

from typing import Any

from llvmlite import ir

from gradwire._shared.tensors import compute_dtype
from gradwire_server.cpu.lanes import DOUBLE, INT32, Lanes, where
from gradwire_server.cpu.native import Local
from gradwire_server.ops.elementwise.cpu_functions import as_type
from gradwire_server.ops.elementwise.graph import Kind, Node


class Running:
    """A maximum is kept as its rank."""

    def __init__(self, code: Any, node: Node, lanes: int) -> None:
        self._is_sum, width = node.kind is not Kind.MAX, 8 * compute_dtype(node.dtype).itemsize
        self._bottom = -(1 << width - 1)
        zeros = Lanes(
            code, ir.VectorType(DOUBLE if self._is_sum else ir.IntType(width), lanes)(None)
        )
        self._lanes = Local(zeros if self._is_sum else zeros.like(self._bottom))

    def add(self, terms: Lanes, is_inside: Lanes) -> None:
        if self._is_sum:
            bits = terms.bits()
            found = as_type((bits & as_type(is_inside, bits.element)).bits(), DOUBLE)
        else:
            keys = ranked(0, terms)
            found = keys.intrinsic("smin", as_type(is_inside, keys.element) ^ self._bottom)
        self._lanes.set(self._joined(self._lanes.get(), found))

    def total(self) -> Lanes:
        lanes = self._lanes.get()
        code, half = lanes.code, (lanes.count or 1) // 2
        while half:
            orders = [ir.VectorType(INT32, half)([*range(at, at + half)]) for at in (0, half)]
            low, high = (lanes.wrap(code.shuffle_vector(lanes.raw, lanes.raw, x)) for x in orders)
            lanes, half = self._joined(low, high), half // 2
        found = lanes.wrap(code.extract_element(lanes.raw, INT32(0)))
        return found if self._is_sum else unranked(True, 0, found)

    def _joined(self, first: Lanes, second: Lanes) -> Lanes:
        return first + second if self._is_sum else first.intrinsic("smax", second)


def _in_order(bits: Lanes) -> Lanes:
    """A float's bits as an integer that sorts as the float does, or the reverse."""
    return where(bits < 0, bits ^ (1 << bits.width - 1) - 1, bits)


def ranked(flip: int, value: Lanes) -> Lanes:
    """A NaN beats everything. `flip` is -1 to turn the order round."""
    if not value.is_float:
        return value ^ flip
    return where(value != value, (1 << value.width - 1) - 1, _in_order(value.bits()) ^ flip)


def unranked(is_float: bool, flip: int, rank: Lanes) -> Lanes:
    return _in_order(rank ^ flip).bits() if is_float else rank ^ flip
