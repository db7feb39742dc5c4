import math

from gradwire._shared.tensors import FLOAT32, FLOAT64, INTEGERS, DType, Shape
from gradwire_server.cuda import cublas
from gradwire_server.cuda.launch import Kernels
from gradwire_server.device.interface import DeviceArray, Workspace

_KERNELS = Kernels(__file__, (FLOAT32, FLOAT64, *INTEGERS))


def takes_halves(dtype: DType, *shapes: Shape) -> bool:
    """Whether `multiply` takes 16-bit factors of such shapes as they are, for the tensor cores."""
    is_small = all(math.prod(shape) < 2**31 for shape in shapes)
    return dtype.itemsize == 2 and is_small and cublas.takes(dtype)


def multiply(
    space: Workspace,
    a: DeviceArray,
    b: DeviceArray,
    output: DeviceArray,
    flip_a: bool,
    flip_b: bool,
) -> None:
    batch, rows, columns = output.shape
    depth = a.shape[1 if flip_a else 2]
    if output.dtype in INTEGERS or max(batch, rows, columns, depth) >= 2**31:
        arrays = a, _strides(a, flip_a), b, _strides(b, flip_b), output
        _KERNELS.launch(
            "multiply", output.dtype, output.size, *arrays, output.size, rows, columns, depth
        )
        return
    # cuBLAS reads columns first, so it sees each matrix transposed, and is asked for b' a'.
    left, right, product = (
        cublas.Matrices(x, x.shape[2], _strides(x, False)[0]) for x in (b, a, output)
    )
    cublas.gemm(left, right, product, (flip_b, flip_a), (columns, rows, depth, batch))


def _strides(x: DeviceArray, flip: bool) -> tuple[int, int, int]:
    batch, rows, columns = x.shape
    return rows * columns * (batch > 1), *((1, columns) if flip else (columns, 1))
