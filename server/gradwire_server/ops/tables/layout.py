"""How a table lies in memory, for the kernels of both devices."""

from typing import Any, NamedTuple

_MOST_BLOCK_BYTES = 4 << 20
# The index is made of segments of so many entries.
SEGMENT_LENGTH = 1024
# In the tree that finds the oldest row, a node has so many children.
FAN = 16
# Four numbers of 16 bits add up to this on average, with this standard deviation.
NOISE_MEAN, NOISE_STD = 2 * 65535, 65536 / 3**0.5


class FirstValues(NamedTuple):
    """An unseen key reads as noise from it and `salt`, times `scale`; or with none as `level`."""

    level: float = 0.0
    scale: float = 0.0
    salt: int = 0


class Keyed(NamedTuple):
    """How the CPU's optimizers reach a table. Only its rows are copied, and none is copied back.

    A launch takes it with arrays and ints, and its kernel gets the fields as Memory and Lanes.
    """

    # For each of the call's keys: the slot that it had or -1, and the one that it gets.
    found: Any
    slots: Any
    # For the rows and each kind of state: its blocks, their shift, and for state an unseen row.
    columns: tuple[tuple[Any, Any, Any], ...]


def block_shift(row_bytes: int) -> int:
    """A whole block has two to this power of rows."""
    return max(0, (_MOST_BLOCK_BYTES // row_bytes).bit_length() - 1)
