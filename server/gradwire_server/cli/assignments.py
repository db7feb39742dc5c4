"""Reads NAME=VALUE arguments for an op's builder."""

import ast
import inspect
import json
from collections.abc import Callable, Sequence
from typing import Any, get_origin

import click

from gradwire_server.cli import array_files


def read_arguments(op: str, builder: Callable[..., Any], texts: Sequence[str]) -> dict[str, Any]:
    parameters = inspect.signature(builder).parameters
    arguments: dict[str, Any] = {}
    for assignment in texts:
        name, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals or name not in parameters:
            raise click.UsageError(
                f"{op}: got {assignment!r}, expected NAME=VALUE with one of {', '.join(parameters)}"
            )
        takes_words = parameters[name].annotation is str
        value = _value(f"{op}: {name}", text, takes_words)
        if get_origin(parameters[name].annotation) is Sequence:
            arguments.setdefault(name, []).append(value)
        elif name in arguments:
            raise click.UsageError(f"{op}: {name} is given twice")
        else:
            arguments[name] = value
    required = [
        name for name, parameter in parameters.items() if parameter.default is parameter.empty
    ]
    if missing := [name for name in required if name not in arguments]:
        raise click.UsageError(f"{op}: missing {', '.join(f'{name}=VALUE' for name in missing)}")
    return arguments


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
