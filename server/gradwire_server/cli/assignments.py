"""Reads NAME=VALUE arguments, for an op's builder or a function."""

import ast
import json
from collections.abc import Sequence
from typing import Any

import click
import numpy as np

from gradwire._shared.declarations.op import Op
from gradwire._shared.wire import all_inputs
from gradwire.v1.state_pb2 import FunctionInfo
from gradwire_server.cli import array_files, conversions


def read_arguments(op: Op, texts: Sequence[str]) -> dict[str, Any]:
    names = [input.name for input in op.inputs] + [attr.name for attr in op.attrs]
    wordy = [attr.name for attr in op.attrs if attr.kind in (str, np.dtype)]
    repeated = [input.name for input in op.inputs if input.repeated]
    arguments: dict[str, Any] = {}
    for assignment in texts:
        name, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals or name not in names:
            raise click.UsageError(
                f"{op.name}: got {assignment!r}, expected NAME=VALUE with one of {', '.join(names)}"
            )
        value = _value(f"{op.name}: {name}", text, name in wordy)
        if name in repeated:
            arguments.setdefault(name, []).append(value)
        elif name in arguments:
            raise click.UsageError(f"{op.name}: {name} is given twice")
        else:
            arguments[name] = value
    required = [input.name for input in op.inputs if not input.optional]
    required += [attr.name for attr in op.attrs if attr.default is None]
    if missing := [f"{name}=VALUE" for name in required if name not in arguments]:
        raise click.UsageError(f"{op.name}: missing {', '.join(missing)}")
    return arguments


def read_for_function(
    owner: str, info: FunctionInfo, texts: Sequence[str], hint: str = ""
) -> dict[str, Any]:
    """With the dtypes and the ranks that the function takes."""
    parameters = all_inputs(info)
    names, needed = [x.name for x in parameters], [x.name for x in info.inputs]
    words = [f"{name}=VALUE" if name in needed else f"[{name}=VALUE]" for name in names]
    expected = f"{' '.join(words)!r:.500}{hint}"
    inputs: dict[str, Any] = {}
    for assignment in texts:
        # A name may hold an equals sign, and so may a file's.
        parts = assignment.split("=")
        splits = [("=".join(parts[:at]), "=".join(parts[at:])) for at in range(1, len(parts))]
        found = [(x if x in names else x.strip(), text) for x, text in splits[::-1]]
        name, text = next((pair for pair in found if pair[0] in names), (None, ""))
        if name is None:
            raise click.UsageError(f"{owner!r}: got {assignment!r:.200}, expected {expected}")
        if name in inputs:
            raise click.UsageError(f"{owner!r}: {name!r} is given twice")
        inputs[name] = _value(f"the input {name!r}", text.strip(), False)
    if missing := [name for name in needed if name not in inputs]:
        raise click.UsageError(f"{owner!r}: missing {missing!r:.300}, expected {expected}")
    return conversions.for_function(inputs, parameters)


def _value(label: str, text: str, takes_words: bool) -> Any:
    if source := array_files.source_of(text):
        (array,) = array_files.read(label, source, only_one=True).values()
        return array
    for parse in (
        float if text.lstrip("+-").isalpha() else json.loads,
        json.loads,
        ast.literal_eval,
    ):
        try:
            return parse(text)
        except (ValueError, SyntaxError, TypeError, RecursionError):
            continue
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if not (takes_words and text.isidentifier()):
        raise click.UsageError(
            f"{label} is {text!r:.100}, expected a {array_files.FORMATS} file, FILE:NAME for one "
            "array of a file, or a literal like [1,2.5]"
        )
    return text
