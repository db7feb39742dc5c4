"""What convolutions and pools share. They leave channels last, for the next to find them there."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from gradwire._graph import builders as ops
from gradwire._graph.nodes import Expression
from gradwire._onnx.operators.shapes import cropped, padded, places_up_to
from gradwire._onnx.tensors import Tensor, is_number, larger, quotient
from gradwire._shared.declarations.spec import require

AutoPad = Literal["NOTSET", "SAME_LOWER", "SAME_UPPER", "VALID"]
Numbers = Sequence[int] | None


class Slide(NamedTuple):
    """Along one axis. The paddings are expressions where they depend on an unknown length."""

    window: int = 1
    stride: int = 1
    dilation: int = 1
    before: Any = 0
    after: Any = 0

    @property
    def span(self) -> int:
        return (self.window - 1) * self.dilation + 1

    @property
    def is_fixed(self) -> bool:
        return is_number(self.before) and is_number(self.after)

    def windows(self, length: Any) -> Any:
        return larger(quotient(length + (self.before + self.after - self.span), self.stride) + 1, 0)

    def reach(self, windows: Any) -> Any:
        """The least length that has so many windows."""
        return windows * self.stride + (self.span - self.stride - self.before - self.after)

    def taps(self, count: Any) -> Expression:
        """[count, window]: the places that each window reads, with the padding's outside."""
        starts = places_up_to(count) * self.stride - self.before
        return ops.expand_dims(starts, 1) + places_up_to(self.window) * self.dilation

    def rounded_up(self) -> "Slide":
        """`ceil_mode` is more padding, as long as the last window starts within the input."""
        after = max(self.after, min(self.after + self.stride - 1, self.span - 1))
        return self._replace(after=after)


def slides_along(
    window: Sequence[Any], dilations: Numbers, pads: Numbers, strides: Numbers
) -> list[Slide]:
    count, columns = len(window), []
    for name, given in ("kernel_shape", window), ("strides", strides), ("dilations", dilations):
        columns.append(given := [1] * count if given is None else list(given))
        is_valid = len(given) == count and all(n is not None and 0 < n < 2**31 for n in given)
        require(is_valid, name, given, f"{count} positive numbers")
    pads = [0] * 2 * count if pads is None else list(pads)
    is_valid = len(pads) == 2 * count and all(0 <= n < 2**31 for n in pads)
    require(is_valid, "pads", pads, f"{2 * count} numbers, none negative")
    return list(map(Slide, *columns, pads[:count], pads[count:]))


def slides_of(
    x: Tensor,
    window: Sequence[Any],
    auto_pad: str = "NOTSET",
    dilations: Numbers = None,
    pads: Numbers = None,
    strides: Numbers = None,
) -> dict[int, Slide]:
    """By axis."""
    rank = len(window) + 2
    require(x.rank == rank, "the rank of X", x.rank, f"{rank}, as the kernel has")
    found = dict(enumerate(slides_along(window, dilations, pads, strides), 2))
    require(auto_pad == "NOTSET" or not any(pads or ()), "pads", pads, f"none with {auto_pad}")
    for axis, slide in found.items() if auto_pad.startswith("SAME") else ():
        length = x.dims[axis] if slide.stride > 1 else 1
        last = quotient(length - 1, slide.stride) * slide.stride
        total = larger(last + slide.span - length, 0)
        before = quotient(total + int(auto_pad == "SAME_LOWER"), 2)
        found[axis] = slide._replace(before=before, after=total - before)
    return found


def with_padding(x: Tensor, slides: dict[int, Slide], fill: float) -> Tensor:
    pairs = {axis: (slide.before, slide.after) for axis, slide in slides.items()}
    return padded(x, pairs, x.dtype.type(fill))


def unpadded(slides: dict[int, Slide]) -> dict[int, Slide]:
    return {axis: slide._replace(before=0, after=0) for axis, slide in slides.items()}


def channels_last(x: Tensor) -> Tensor:
    return Tensor(x.arranged(x.channels_last), x.channels_last)


def on_images(builder: Any, x: Tensor, along: Sequence[Slide], *more: Any) -> Any:
    """An input with one spatial axis is an image of one row. `more` is a convolution's filter."""
    image = x.stored if x.rank == 4 else ops.expand_dims(x.stored, 1)
    rows, columns = [Slide(), *along][-2:]
    pads = [0, 0, rows.before, rows.after, columns.before, columns.after, 0, 0]
    attrs: dict[str, Any] = (
        {"padding": "EXPLICIT", "explicit_paddings": pads} if any(pads) else {"padding": "VALID"}
    )
    if more:
        attrs["dilations"] = [1, rows.dilation, columns.dilation, 1]
    else:
        attrs["ksize"] = [1, rows.window, columns.window, 1]
    y = builder(image, *more, strides=[1, rows.stride, columns.stride, 1], **attrs)
    return y if x.rank == 4 else ops.squeeze(y, axis=[1])


def framed(x: Tensor, margins: dict[int, tuple[Any, Any]]) -> Tensor:
    """With so many zeros before and after each axis. A negative margin crops."""
    x = padded(
        x, {k: (larger(a, 0), larger(b, 0)) for k, (a, b) in margins.items()}, x.dtype.type(0)
    )
    return cropped(x, margins)
