"""Vectors that a CPU kernel makes without allocating."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from gradwire_server.cpu import jit
from gradwire_server.cpu.scalars import LINE_BYTES, operation

SQUARE = 16


def _vector(context: Any, builder: Any, element: Any, data: Any, length: Any) -> Any:
    size = context.get_abi_sizeof(context.get_data_type(element))
    vector = context.make_array(jit.writes(element))(context, builder)
    context.populate_array(
        vector,
        data=data,
        shape=[length],
        strides=[cgutils.intp_t(size)],
        itemsize=size,
        meminfo=None,
    )
    return vector._getvalue()


def on_stack(length: int) -> Any:
    """An operation that gives `length` elements like its argument, or like its argument's."""

    def define(typing: Any, model: Any) -> Any:
        element = getattr(model, "dtype", model)

        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            memory = cgutils.alloca_once(builder, context.get_data_type(element), length)
            memory.align = LINE_BYTES
            return _vector(context, builder, element, memory, cgutils.intp_t(length))

        return jit.writes(element)(model), build

    return operation(define)


@operation
def run_at(typing: Any, first: Any, offset: Any, length: Any) -> Any:
    """The elements that start `offset` bytes from those of `first`. Nothing checks that."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(first)(context, builder, arguments[0]).data
        moved = builder.gep(builder.bitcast(data, cgutils.voidptr_t), [arguments[1]])
        return _vector(
            context, builder, first.dtype, builder.bitcast(moved, data.type), arguments[2]
        )

    return jit.writes(first.dtype)(first, types.int64, types.int64), build


@operation
def transpose_square(typing: Any, source: Any, step: Any, target: Any, stride: Any) -> Any:
    """Transposes SQUARE rows of SQUARE elements in registers. Rows are `step` or `stride` apart."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        row = ir.VectorType(context.get_data_type(source.dtype), SQUARE).as_pointer()

        def rows_of(kind: Any, array: Any, apart: Any) -> list[Any]:
            data = context.make_array(kind)(context, builder, array).data
            starts = (builder.gep(data, [builder.mul(apart, apart.type(i))]) for i in range(SQUARE))
            return [builder.bitcast(start, row) for start in starts]

        values = [builder.load(at, align=1) for at in rows_of(source, *arguments[:2])]
        half = SQUARE // 2
        zips = [
            ir.VectorType(ir.IntType(32), SQUARE)(
                [at + i // 2 + i % 2 * SQUARE for i in range(SQUARE)]
            )
            for at in (0, half)
        ]
        # Each round of interleaving turns an element's address by one bit.
        for _ in range(SQUARE.bit_length() - 1):
            pairs = zip(values[:half], values[half:], strict=True)
            values = [builder.shuffle_vector(a, b, mask) for a, b in pairs for mask in zips]
        for value, at in zip(values, rows_of(target, *arguments[2:]), strict=True):
            builder.store(value, at, align=1)

    return types.void(source, types.int64, target, types.int64), build
