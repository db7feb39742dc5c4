"""Notes a kernel's launches without running them, so that machine code can run them later.

The kernel gets stand-ins that have shapes and no elements. If its Python asks for anything that
could differ from one call to the next, it fails, and is then never replayed.
"""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple, NoReturn

import numpy as np

from gradwire._shared.tensors import Array, DType, Shape
from gradwire_server.cpu.generated import address_of
from gradwire_server.cpu.sharing import Description

# A stand-in's address is one that no memory has. It holds a buffer's number, and an offset.
_BASE, _OFFSET_BITS = 1 << 56, 36
_NOWHERE = np.asarray(
    SimpleNamespace(
        __array_interface__={
            "shape": (1 << 60,),
            "typestr": "|u1",
            "data": (_BASE, False),
            "version": 3,
        }
    )
)


class Unrecordable(Exception):
    pass


class StandIn:
    """It has an array's layout and views."""

    __slots__ = ("_array", "dtype", "itemsize", "nbytes", "ndim", "shape", "size", "strides")

    def __init__(self, array: Array) -> None:
        self._array, self.dtype, self.itemsize = array, array.dtype, array.itemsize
        self.shape, self.strides, self.ndim = array.shape, array.strides, array.ndim
        self.size, self.nbytes = array.size, array.nbytes

    @classmethod
    def of_buffer(cls, number: int, shape: Shape, dtype: DType) -> "StandIn":
        whole = cls(np.ndarray(shape, dtype, _NOWHERE, number << _OFFSET_BITS))
        if whole.nbytes >> _OFFSET_BITS:
            raise Unrecordable
        return whole

    @property
    def buffer(self) -> int:
        return _located(address_of(self._array))[0]

    def whole_buffer(self) -> int:
        """The number of the buffer that it starts with, and runs through in order."""
        number, offset = _located(address_of(self._array))
        if offset or not self._array.flags.c_contiguous:
            raise Unrecordable
        return number

    def reshape(self, *shape: Any) -> "StandIn":
        # NumPy might copy any other.
        if not self._array.flags.c_contiguous:
            raise Unrecordable
        return StandIn(self._array.reshape(*shape))

    def ravel(self) -> "StandIn":
        return self.reshape(-1)

    def view(self, dtype: Any) -> "StandIn":
        return StandIn(self._array.view(dtype))

    def transpose(self, *axes: Any) -> "StandIn":
        return StandIn(self._array.transpose(*axes))

    def swapaxes(self, first: int, second: int) -> "StandIn":
        return StandIn(self._array.swapaxes(first, second))

    def __len__(self) -> int:
        return len(self._array)

    def __getitem__(self, index: Any) -> "StandIn":
        parts = index if type(index) is tuple else (index,)
        if not all(x is None or x is ... or type(x) in (int, slice) for x in parts):
            raise Unrecordable
        # With the dots NumPy gives a view, and never reads an element.
        return StandIn(self._array[parts if ... in parts else (*parts, ...)])

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise Unrecordable

    __array__ = __bool__ = __eq__ = __ne__ = __iter__ = _refuse


class Recorded(NamedTuple):
    entry: int
    size: int
    step: int
    words: list[int]
    # For each address among the words: its position, its buffer's number, and its offset in that.
    relocations: list[tuple[int, int, int]]
    # The code and the constants that the words point to.
    held: list[object]


def record(size: int, step: int, kernel: Callable[..., Any], arguments: Sequence[Any]) -> Recorded:
    description, addresses = Description(), set[int]()
    held: list[object] = []

    def real(argument: Any) -> Any:
        if type(argument) is StandIn:
            addresses.add(address_of(argument._array))
            return argument._array
        if isinstance(argument, tuple | list):
            entries = map(real, argument)
            return getattr(argument, "_make", type(argument))(entries)
        # The kernel's Python may mean to read what the launch writes there.
        if isinstance(argument, np.ndarray) and argument.size and argument.flags.writeable:
            raise Unrecordable
        if isinstance(argument, np.ndarray | bytes):
            held.append(argument)
        return argument

    held.append(kernel(-ctypes.addressof(description), 0, 0, 0, *map(real, arguments)))
    words = description.words[: (count := -(-description.size // 8))]
    if not description.entry or len(words) < count or not addresses.issubset(words):
        raise Unrecordable
    return Recorded(description.entry, size, step, words, list(_among(words, addresses)), held)


def _among(words: list[int], addresses: set[int]) -> Iterator[tuple[int, int, int]]:
    return ((at, *_located(word)) for at, word in enumerate(words) if word in addresses)


def _located(address: int) -> tuple[int, int]:
    return divmod(address - _BASE, 1 << _OFFSET_BITS)
