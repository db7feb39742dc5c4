from typing import Any

from gradwire._shared.tensors import FLOAT64, FLOATS
from gradwire_server.cuda.launch import BLOCK, Kernels
from gradwire_server.device.interface import DeviceArray, Workspace
from gradwire_server.ops.elementwise.kernels import converted
from gradwire_server.ops.lrn.attrs import radius_within, safe_norm

_KERNELS = Kernels(__file__, FLOATS)
# As in kernels.cu.
_ITEMS = 4
_SPAN = _ITEMS * BLOCK
_WIDEST_PACKED_RADIUS = 2 * _ITEMS
_WIDEST_ONE_PASS_RADIUS = 32
# A halo of whole 32-byte sectors keeps each block's loads aligned.
_HALO_MULTIPLE = 16


def window_sums(space: Workspace, attrs: Any, input: DeviceArray, output: DeviceArray) -> None:
    dtype, size, depth = input.dtype, input.size, input.shape[3]
    window, scans = (depth, radius_within(attrs, depth)), [None, None]
    if window[1] > _WIDEST_ONE_PASS_RADIUS:
        scans = [space.scratch((size,), FLOAT64) for _ in range(2)]
        pieces = size // depth * -(-depth // (2 * window[1] + 1))
        terms = converted(space, input, FLOAT64)
        _KERNELS.launch("scan_pieces", dtype, pieces, None, terms, *scans, size // depth, *window)
    _KERNELS.launch("window_sums", dtype, size, input, *scans, output, size, *window)


def normalize(space: Workspace, attrs: Any, *images: DeviceArray) -> None:
    # The forward op has no `g` and no `y`.
    g, x, y, output = images if len(images) == 4 else (None, images[0], None, images[1])
    depth = x.shape[3]
    radius = radius_within(attrs, depth)
    if radius > _WIDEST_ONE_PASS_RADIUS:
        _with_wide_windows(space, g, x, y, output, attrs)
        return
    name, inputs, reach = (
        ("forward", [x], radius) if g is None else ("backward", [g, x, y], 2 * radius)
    )
    if depth % _ITEMS == 0 and radius <= _WIDEST_PACKED_RADIUS:
        name += "_in_packs"
    halo = reach + -reach % _HALO_MULTIPLE
    threads = -(-x.size // (_SPAN - 2 * halo)) * BLOCK
    numbers = attrs.bias, attrs.alpha, attrs.beta, safe_norm(attrs)
    _KERNELS.launch(name, x.dtype, threads, *inputs, output, x.size, depth, radius, halo, *numbers)


def _with_wide_windows(
    space: Workspace,
    g: DeviceArray,
    x: DeviceArray,
    y: DeviceArray,
    output: DeviceArray,
    attrs: Any,
) -> None:
    dtype, size, depth = x.dtype, x.size, x.shape[3]
    window = depth, radius_within(attrs, depth)
    rows = size // depth
    pieces = rows * -(-depth // (2 * window[1] + 1))
    scans = [space.scratch((size,), FLOAT64) for _ in range(2)]
    powers, terms = (None if g is None else space.scratch((size,), FLOAT64) for _ in range(2))
    numbers = attrs.bias, attrs.alpha, attrs.beta
    _KERNELS.launch("scan_pieces", dtype, pieces, x, None, *scans, rows, *window)
    _KERNELS.launch(
        "wide_norms", dtype, size, g, x, y, *scans, powers, terms, output, size, *window, *numbers
    )
    if g is not None:
        factor = 2 * attrs.alpha * attrs.beta
        _KERNELS.launch("scan_pieces", dtype, pieces, None, terms, *scans, rows, *window)
        _KERNELS.launch(
            "wide_gradient", dtype, size, g, x, *scans, powers, output, size, *window, factor
        )
