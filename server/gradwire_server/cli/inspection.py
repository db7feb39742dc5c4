"""The command that describes an ONNX file."""

import json
from pathlib import Path
from typing import Any

import click

from gradwire._onnx.recipe import Recipe
from gradwire_server.cli import models


@click.command()
@models.FILE
@models.weight_options
@click.option("--json", "as_json", is_flag=True, envvar="GRADWIRE_INSPECT_JSON", help="Print JSON.")
def inspect(file: Path, recipe: Recipe, as_json: bool) -> None:
    """Show an ONNX model's inputs, outputs and weights, and which of those train.

    It needs no server, and also reads a file with operators that gradwire lacks.
    """
    with models.reading(file):
        from gradwire._onnx.inspection import describe
        from gradwire._onnx.weights.choosing import Choice

        tuned = recipe.load(file.expanduser()) if recipe.head or recipe.lora else None
        found = describe(file.expanduser(), Choice(recipe.train, recipe.freeze), tuned)
    click.echo(json.dumps(found, indent=2) if as_json else "\n".join(_lines(found)))


def _lines(found: dict[str, Any]) -> list[str]:
    lines, weights = [], found["weights"]
    for kind in filter(found.get, ["inputs", "optional_inputs", "outputs"]):
        heading = kind.replace("_", " ").capitalize()
        lines += [f"{heading}:", *_table([[x["name"], _type(x)] for x in found[kind]])]
    if found["unsupported"]:
        lines += ["It cannot be loaded, since gradwire lacks:"]
        lines += _table([[words] for words in found["unsupported"]])
    rows = [
        [x["name"], _type(x), _reader(x["readers"]), "yes" if x["trains"] else "no", x["reason"]]
        for x in weights
    ]
    if rows:
        lines += ["Weights:", *_table([["name", "type", "read by", "trains", "why"], *rows])]
    count = sum(x["trains"] for x in weights)
    total = f"{found['trained_parameters']} parameters train, in {count} of {len(weights)} weights"
    return [*lines, total, *found["notes"]]


def _type(tensor: dict[str, Any]) -> str:
    dims = ["..."] if tensor["shape"] is None else tensor["shape"]
    return f"{tensor['dtype']}[{', '.join('?' if n is None else str(n) for n in dims)}]"


def _reader(readers: list[dict[str, str]]) -> str:
    if not readers:
        return "nothing"
    first, more = readers[0], len(readers) - 1
    words = f"{first['operator']} {first['module'] or first['name']}".strip()
    return f"{words} and {more} more" if more else words


def _table(rows: list[list[str]]) -> list[str]:
    """A name in a file may hold anything, a terminal's escape codes included."""
    rows = [[x if x.isprintable() else ascii(x) for x in row] for row in rows]
    widths = [min(60, max(map(len, column))) for column in zip(*rows, strict=True)]
    return [("  " + "  ".join(map(str.ljust, row, widths))).rstrip() for row in rows]
