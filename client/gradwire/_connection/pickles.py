"""What a pickled client holds, which is never a token or a key.

Users store pickles, so every later release must read these keys.
"""

import hashlib
import os
from functools import lru_cache
from typing import Any

from gradwire._connection.rpcs import Connection, checked_token
from gradwire._shared import pem
from gradwire._shared.errors import InvalidArgumentError, UnauthenticatedError
from gradwire._shared.pem import Pem

_TOKEN = "GRADWIRE_TOKEN"
_TOKEN_ADDRESSES = "GRADWIRE_TOKEN_ADDRESSES"
# A fingerprint tells the client's token from another. It is short, and slow to compute, so that
# it is of little help in guessing the token.
_FINGERPRINT_BYTES = 4
_FINGERPRINT_ROUNDS = 100_000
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


def stored(recipe: dict[str, Any], connection: Connection) -> dict[str, Any]:
    """What goes into the pickle."""
    if connection.token is None:
        return recipe
    return recipe | {"token_fingerprint": _fingerprint(connection.token, recipe["address"])}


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
    return Connection(recipe["address"], _token(recipe) if recipe["needs_token"] else None, *tls)


def _token(recipe: dict[str, Any]) -> str:
    """The environment's token may be for another server, and must not reach this one then."""
    if not (given := os.environ.get(_TOKEN)):
        raise UnauthenticatedError(f"its token is never written; set {_TOKEN} before unpickling")
    token, address = checked_token(given), recipe["address"]
    is_meant = address in os.environ.get(_TOKEN_ADDRESSES, "").split()
    # A stored pickle with no fingerprint says only that its client had a token.
    had = recipe.get("token_fingerprint")
    if not is_meant and had is not None and had != _fingerprint(token, address):
        raise UnauthenticatedError(
            f"{_TOKEN} is not the token that it had; if that token is for this "
            f"server, set {_TOKEN_ADDRESSES}={address} before unpickling"
        )
    return token


@lru_cache(maxsize=64)
def _fingerprint(token: str, address: str) -> str:
    return hashlib.pbkdf2_hmac(
        "sha256", token.encode(), address.encode(), _FINGERPRINT_ROUNDS, _FINGERPRINT_BYTES
    ).hex()
