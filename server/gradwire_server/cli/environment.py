"""Checks `serve`'s environment variables: click ignores an empty or a misspelt one."""

import os
import re
from difflib import SequenceMatcher

import click

from gradwire_server.device.interface import StartupError

_PREFIX = "GRADWIRE_SERVE_"
# Without these the server would start unprotected, or lose its variables.
_PROTECTIONS = ("token_file", "tls_cert", "tls_key", "client_ca", "state_dir")
_TELLING_WORDS = {
    "TOKEN|AUTH": "token_file",
    "(^|_)CA($|_)": "client_ca",
    "TLS|SSL|CERT": "tls_cert",
}
_NEAR_PREFIX, _NEAR_NAME = 0.9, 0.8


def check(context: click.Context) -> list[str]:
    """Refuses what may have been meant to protect the server. Returns warnings of the rest."""
    commands = getattr(context.find_root().command, "commands", {})
    known = {
        str(parameter.envvar or f"GRADWIRE_{name}_{parameter.name}".upper().replace("-", "_"))
        for name, command in commands.items()
        for parameter in command.params
    }
    unset = [name for name in _PROTECTIONS if context.params[name] is None]
    warnings = []
    for variable in sorted(os.environ):
        meant = _protection_like(variable)
        if meant in unset and variable == _variable(meant):
            raise StartupError(f"{variable} is empty, expected a path; unset it to do without")
        if variable in known:
            continue
        if meant in unset:
            raise StartupError(f"{variable!r} is not a setting; did you mean {_variable(meant)}?")
        if variable.upper().startswith(_PREFIX):
            warnings.append(f"{variable} is not a setting, and is ignored")
    return warnings


def _variable(name: str) -> str:
    return _PREFIX + name.upper()


def _protection_like(variable: str) -> str | None:
    words = variable.upper().split("_")
    is_for_serve = _likeness("_".join(words[:2]) + "_", _PREFIX) >= _NEAR_PREFIX
    if not is_for_serve and words[0] != "GRADWIRE":
        return None
    typed = "_".join(words[1 + is_for_serve :])
    closest = max(_PROTECTIONS, key=lambda name: _likeness(typed, name.upper()))
    if _likeness(typed, closest.upper()) >= _NEAR_NAME:
        return closest
    told = (name for pattern, name in _TELLING_WORDS.items() if re.search(pattern, typed))
    return next(told, None) if is_for_serve else None


def _likeness(a: str, b: str) -> float:
    return SequenceMatcher(None, a, b).ratio()
