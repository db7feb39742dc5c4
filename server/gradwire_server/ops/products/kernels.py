"""Brings any product to three stacks of matrices, where a stack of one serves the whole batch."""

import math
from functools import partial
from typing import Any

from gradwire_server.device.interface import DeviceArray, Workspace
from gradwire_server.ops import part
from gradwire_server.ops.elementwise.formulas import OF_OP
from gradwire_server.ops.elementwise.kernels import evaluate
from gradwire_server.ops.shapes.kernels import expanded, zeroed
from gradwire_server.ops.widening import in_float32


def _product(space: Workspace, a: DeviceArray, b: DeviceArray, flip_a: bool, flip_b: bool) -> Any:
    output = space.result()
    if output.size == 0 or a.size == 0:
        return (zeroed(space, output),)
    multiply, shapes = partial(_multiply, space, flip_a, flip_b), (a.shape, b.shape, output.shape)
    if space.kind == "cuda" and part("products", "cuda").takes_halves(a.dtype, *shapes):
        multiply(a, b, output)
    else:
        in_float32(space, multiply, [a, b], [output])
    return (output,)


def _multiply(
    space: Workspace,
    flip_a: bool,
    flip_b: bool,
    a: DeviceArray,
    b: DeviceArray,
    output: DeviceArray,
) -> None:
    def stacked(x: DeviceArray) -> DeviceArray:
        if math.prod(x.shape[:-2]) not in (1, math.prod(output.shape[:-2])):
            x = expanded(space, x, output.shape[:-2] + x.shape[-2:])
        return x.reshape(-1, *x.shape[-2:])

    a, b, results = stacked(a), stacked(b), stacked(output)
    if len(b) == 1 and not flip_a:
        # A layer's weights: one tall product is quicker than many short ones.
        a, results = a.reshape(1, -1, a.shape[2]), results.reshape(1, -1, results.shape[2])
    part("products", space.kind).multiply(space, a, b, results, flip_a, flip_b)


def _product_plus(
    space: Workspace, x: DeviceArray, y: DeviceArray, addend: DeviceArray, attrs: Any
) -> Any:
    output = space.result()
    a, results, rows = (tensor.reshape(-1, tensor.shape[-1]) for tensor in (x, output, addend))
    if space.kind == "cpu":
        factors = (
            z.swapaxes(0, 1) if flip else z for z, flip in ((a, attrs.adj_x), (y, attrs.adj_y))
        )
        part("products", "cpu").launch_product(space, *factors, results, rows)
    else:
        product = space.scratch(results.shape, results.dtype)
        _multiply(space, attrs.adj_x, attrs.adj_y, a, y, product)
        evaluate(space, OF_OP["AddV2"], [product, rows], results)
    return (output,)


KERNELS = {
    "MatMul": lambda space, a, b, attrs: _product(
        space, a, b, attrs.transpose_a, attrs.transpose_b
    ),
    "BatchMatMulV2": lambda space, x, y, attrs: _product(space, x, y, attrs.adj_x, attrs.adj_y),
    "MatMulAdd": _product_plus,
}
