"""Sums and maxima that a generated loop keeps in registers."""

from typing import Any

from llvmlite import ir

from gradwire._shared.tensors import compute_dtype
from gradwire_server.cpu.lanes import DOUBLE, INT32, Lanes, where
from gradwire_server.cpu.native import Variable
from gradwire_server.ops.elementwise.cpu_functions import as_type
from gradwire_server.ops.elementwise.graph import Kind, Node


class Running:
    """A maximum is kept as an integer that sorts like its float, with NaN above all."""

    def __init__(self, code: Any, node: Node, lanes: int) -> None:
        self._is_sum, width = node.kind is not Kind.MAX, 8 * compute_dtype(node.dtype).itemsize
        self._top = (1 << width - 1) - 1
        zeros = Lanes(
            code, ir.VectorType(DOUBLE if self._is_sum else ir.IntType(width), lanes)(None)
        )
        self._lanes = Variable(zeros if self._is_sum else zeros.like(~self._top))

    def add(self, terms: Lanes, is_inside: Lanes) -> None:
        if self._is_sum:
            bits = terms.bits()
            found = as_type((bits & as_type(is_inside, bits.element)).bits(), DOUBLE)
        else:
            keys = where(terms != terms, self._top, self._flipped(terms.bits()))
            found = keys.intrinsic("smin", as_type(is_inside, keys.element) ^ ~self._top)
        self._lanes.set(self._joined(self._lanes.get(), found))

    def total(self) -> Lanes:
        lanes = self._lanes.get()
        code, half = lanes.code, (lanes.count or 1) // 2
        while half:
            orders = [ir.VectorType(INT32, half)([*range(at, at + half)]) for at in (0, half)]
            low, high = (lanes.wrap(code.shuffle_vector(lanes.raw, lanes.raw, x)) for x in orders)
            lanes, half = self._joined(low, high), half // 2
        found = lanes.wrap(code.extract_element(lanes.raw, INT32(0)))
        return found if self._is_sum else self._flipped(found).bits()

    def _joined(self, first: Lanes, second: Lanes) -> Lanes:
        return first + second if self._is_sum else first.intrinsic("smax", second)

    def _flipped(self, bits: Lanes) -> Lanes:
        """Negative floats sort backwards as integers."""
        return bits ^ (bits >> bits.width - 1 & self._top)
