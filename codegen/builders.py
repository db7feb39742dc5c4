"""A typed Python function for each op."""

import textwrap

import numpy as np

from codegen import wording
from gradwire._shared.declarations import OPS
from gradwire._shared.declarations.op import Attr, Op

_HEAD = '''\
"""Generated from gradwire/_shared/declarations by `make protos`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from gradwire._graph.building import build
from gradwire._graph.nodes import Expression
from gradwire._graph.operands import Operand

__all__ = [
{names}]
'''
_ANNOTATIONS = {tuple: "Sequence[int]", np.dtype: "DTypeLike"}


def module() -> str:
    names = "".join(f'    "{name}",\n' for name in sorted(op.snake_name for op in OPS.values()))
    several = {_result_type(op): op for op in OPS.values() if len(op.outputs) > 1}
    classes = [
        f"class {name}(NamedTuple):\n" + "".join(f"    {x.name}: Expression\n" for x in op.outputs)
        for name, op in several.items()
    ]
    return "\n\n".join([_HEAD.format(names=names), *classes, *map(_function, OPS.values())])


def _result_type(op: Op) -> str:
    return "Expression" if len(op.outputs) == 1 else op.result_type or op.name


def _parameter(attr: Attr) -> str:
    typed = f"{attr.name}: {_ANNOTATIONS.get(attr.kind, attr.kind.__name__)}"
    if attr.default is None:
        return typed
    default = f"np.{attr.default.name}" if attr.kind is np.dtype else repr(attr.default)
    return f"{typed} = {default}"


def _wrapped(text: str, first: int = 4, rest: int = 4) -> str:
    return textwrap.fill(text, 100, initial_indent=" " * first, subsequent_indent=" " * rest)


def _docstring(op: Op) -> str:
    arguments = [(x.name, wording.about_input(op, x)) for x in op.inputs]
    arguments += [(x.name, wording.about_attr(x)) for x in op.attrs]
    outputs = [(x.name, wording.about_output(op, x)) for x in op.outputs]
    first, *others = wording.paragraphs(op)
    parts = [_wrapped(f'"""{first}'), *map(_wrapped, others)]
    for title, entries in (("Args", arguments), ("Returns", outputs)):
        lines = [_wrapped(f"{name}: {about}", 8, 12) for name, about in entries]
        parts.append("\n".join([f"    {title}:", *lines]))
    return "\n\n".join(parts) + '\n    """'


def _function(op: Op) -> str:
    positional = [
        f"{x.name}: {'Sequence[Operand]' if x.repeated else 'Operand'}"
        for x in op.inputs
        if not x.optional
    ]
    positional += [_parameter(x) for x in op.attrs if x.default is None]
    keywords = [f"{x.name}: Operand | None = None" for x in op.inputs if x.optional]
    keywords += [_parameter(x) for x in op.attrs if x.default is not None]
    parameters = "".join(f"    {x},\n" for x in positional + ["*"] * bool(keywords) + keywords)
    inputs, attrs = (" ".join(f"{x.name}," for x in part) for part in (op.inputs, op.attrs))
    call, result = f'build("{op.name}", ({inputs}), ({attrs}))', _result_type(op)
    returned = f"{call}[0]" if len(op.outputs) == 1 else f"{result}(*{call})"
    head = f"def {op.snake_name}(\n{parameters}) -> {result}:"
    return f"{head}\n{_docstring(op)}\n    return {returned}\n"
