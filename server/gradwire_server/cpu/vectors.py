"""Vectors that a CPU kernel makes without allocating."""

from typing import Any

from numba.core import cgutils

from gradwire_server.cpu import jit
from gradwire_server.cpu.scalars import LINE_BYTES, operation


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
