"""Where the windows lie, as kernels take it. A pixel is numbered across the whole batch."""

from collections.abc import Sequence
from typing import NamedTuple

from gradwire._shared.declarations.windows import Slide


class Layout(NamedTuple):
    """For images in NHWC. kernels.cu has the same fields."""

    height: int
    width: int
    window_height: int
    window_width: int
    row_stride: int
    column_stride: int
    row_dilation: int
    column_dilation: int
    top: int
    left: int
    # Of the output.
    rows: int
    columns: int
    channels: int
    # A convolution's: its output's channels, and its groups.
    filters: int
    groups: int

    @staticmethod
    def of(along: Sequence[Slide], channels: int, filters: int = 0, groups: int = 1) -> "Layout":
        both = [number for pair in zip(*along, strict=True) for number in pair]
        return Layout._make([*both, channels, filters, groups])

    @property
    def slides(self) -> tuple[Slide, Slide]:
        return Slide(*self[:12:2]), Slide(*self[1:12:2])

    @property
    def taps(self) -> int:
        """The places in a window."""
        return self.window_height * self.window_width

    @property
    def depth(self) -> int:
        """The terms of each of a convolution's sums."""
        return self.taps * (self.channels // self.groups)
