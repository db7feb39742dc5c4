"""What a pickled client holds, which is never a token or a key.

Users store pickles, so every later release must read these keys.
"""

import os
from typing import Any

from gradwire._base import pem, target_names
from gradwire._base.errors import InvalidArgumentError, UnauthenticatedError
from gradwire._base.pem import Pem
from gradwire._connection.rpcs import Connection

_TOKEN = "GRADWIRE_TOKEN"
_GONE = (
    "; this client is a copy of one from gradwire.local(), whose server stops when that one closes "
    "or its process ends"
)


def recipe(
    address: str, token: str | None, roots: Pem | None, chain: Pem | None, key: Pem | None
) -> dict[str, Any]:
    """Of files it holds the paths, and of PEM data the certificates alone."""
    key_file = pem.without_keys(key)
    return {
        "address": address,
        "needs_token": token is not None,
        "root_certificates": pem.without_keys(roots),
        "certificate_chain": pem.without_keys(chain),
        "private_key": key_file if isinstance(key_file, str) else None,
        "is_embedded": False,
    }


def connected(recipe: dict[str, Any]) -> Connection:
    """What is missing is an error on first use, so that the rest of a pickle still loads."""
    try:
        connection = _connection(recipe)
    except (InvalidArgumentError, UnauthenticatedError) as error:
        connection = Connection(recipe["address"])
        connection.fault = type(error)(f"this client was unpickled, and {error}")
    connection.advice = _GONE if recipe["is_embedded"] else ""
    return connection


def _connection(recipe: dict[str, Any]) -> Connection:
    tls = [recipe[name] for name in ("root_certificates", "certificate_chain", "private_key")]
    if tls[1] is not None and tls[2] is None:
        raise UnauthenticatedError(
            "a private_key that was given as data is never written; give the path of its file"
        )
    token = os.environ.get(_TOKEN) or None
    if recipe["needs_token"] and token is None:
        raise UnauthenticatedError(f"its token is never written; set {_TOKEN} before unpickling")
    address, is_https = target_names.without_url_scheme(recipe["address"])
    is_safe = is_https or tls != [None] * 3 or target_names.is_local(address)
    return Connection(recipe["address"], token if is_safe else None, *tls)
