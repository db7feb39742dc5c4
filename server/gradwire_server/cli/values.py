"""Flag values as people type them."""

import difflib
import re
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import Any

import click

from gradwire._shared.declarations import OPS
from gradwire_server.runtime.devices import parse_device
from gradwire_server.scheduling.limits import format_size

_NUMBER = r"([0-9][0-9_]*(?:\.[0-9]*)?|\.[0-9]+)"
_SECONDS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600}
_JAVA_NAMES = {"localresponsenormalization": "LRN", "localresponsenormalizationgrad": "LRNGrad"}


def parse_size(text: str) -> int:
    """KiB, Ki and k are 1024 bytes, as in Docker; kB is 1000."""
    match = re.fullmatch(rf"{_NUMBER}\s*(?:([kmgt])(ib?|b)?|b|bytes?)?", text.strip().lower())
    if match is None:
        raise ValueError(f"{text!r} is not a size, expected one like 2GiB, 2g or 512 MB")
    number, prefix, suffix = match.groups()
    base = 1000 if suffix == "b" else 1024
    return int(Decimal(number.replace("_", "")) * base ** (" kmgt".index(prefix or " ")))


def parse_duration(text: str) -> float:
    match = re.fullmatch(rf"{_NUMBER}\s*(ms|s|min|m|h|)", text.strip().lower())
    if match is None:
        raise ValueError(f"{text!r} is not a duration, expected one like 30, 500ms, 5m or 1h")
    return float(match[1].replace("_", "")) * _SECONDS[match[2]]


def op_name(typed: str) -> str:
    names = {name.lower(): name for name in OPS} | _JAVA_NAMES
    key = typed.lower().replace("_", "").replace("-", "")
    if key not in names:
        close = [names[match] for match in difflib.get_close_matches(key, names)]
        raise click.UsageError(f"the op is {typed!r}, expected one like {', '.join(close or OPS)}")
    return names[key]


def require_folder_of(output: Path | None) -> None:
    """Checked first, so that no result is lost for want of a place to put it."""
    if output is not None and not output.parent.is_dir():
        raise click.UsageError(f"cannot write {output}: {output.parent} is not a folder")


class _Parsed(click.ParamType):  # type: ignore[type-arg]  # Not generic in older click.
    def __init__(self, name: str, parse: Callable[[str], Any]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(str(value))
        except ValueError as error:
            self.fail(str(error), param, ctx)


def size(least: int, most: int = 1 << 60) -> _Parsed:
    def parse(text: str) -> int:
        value = parse_size(text)
        if not least <= value <= most:
            bound = (
                f"at least {format_size(least)}"
                if value < least
                else f"under {format_size(most + 1)}"
            )
            raise ValueError(f"{text!r} is {format_size(value)}, expected {bound}")
        return value

    return _Parsed("size", parse)


def duration(least: float = 0.001) -> _Parsed:
    def parse(text: str) -> float:
        value = parse_duration(text)
        if value < least:
            raise ValueError(f"{text!r} is too short, expected at least {least:g} s")
        return value

    return _Parsed("duration", parse)


def _path(kind: str) -> _Parsed:
    def parse(text: str) -> Path:
        if not text.strip():
            raise ValueError(f"the path is empty, expected a {kind}")
        return Path(text)

    return _Parsed(kind, parse)


FILE, FOLDER = _path("file"), _path("folder")
DEVICE = _Parsed("auto|cpu|cuda:N", parse_device)
