"""Reads certificates and keys, with checks that name the fault. gRPC would only fail to connect."""

import os
import re
import ssl
from pathlib import Path
from typing import TypeAlias

import grpc

from gradwire._shared.errors import InvalidArgumentError

Pem: TypeAlias = bytes | str | os.PathLike[str]

_CERTIFICATE = re.compile(rb"-----BEGIN [A-Z0-9 ]*CERTIFICATE-----[^-]*-----END [A-Z0-9 ]*-----")


def ascii_part(pem: bytes) -> bytes:
    """PEM blocks are ASCII, and other bytes before one would hide it from gRPC."""
    return pem.decode("ascii", errors="ignore").encode()


def channel_credentials(
    roots: Pem | None, chain: Pem | None, key: Pem | None
) -> grpc.ChannelCredentials | None:
    if (chain is None) != (key is None):
        raise InvalidArgumentError("certificate_chain and private_key must be given together")
    if roots is None and chain is None:
        return None
    credentials = grpc.ssl_channel_credentials(
        _read_certificates("root_certificates", roots),
        _read("private_key", key, b"PRIVATE KEY-----"),
        _read_certificates("certificate_chain", chain),
    )
    # Python's ssl can compare the two only as files.
    if chain and key and (chain_file := _path(chain)) and (key_file := _path(key)):
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_cert_chain(chain_file, key_file, "")
        except ssl.SSLError as error:
            if error.reason == "KEY_VALUES_MISMATCH":
                raise InvalidArgumentError(
                    f"{label('private_key', key)} is not the key of "
                    f"{label('certificate_chain', chain)}"
                ) from None
    return credentials


def without_keys(source: Pem | None) -> str | bytes | None:
    """A file's absolute path, or the certificates in PEM data, which may hold a key as well."""
    if not source:
        return None if source is None else b""
    if (path := _path(source)) is not None:
        return str(path.absolute())
    data = source if isinstance(source, bytes) else str(source).encode()
    return b"".join(block + b"\n" for block in _CERTIFICATE.findall(data))


def label(name: str, source: Pem | None) -> str:
    """The argument, and its file if it is one."""
    path = _path(source) if source else None
    return name if path is None else f"{name} ({path})"


def _path(source: Pem) -> Path | None:
    # Text with several lines is data even if it is damaged, and must not be shown: it may be a key.
    is_text = isinstance(source, str) and ("-----" in source or "\n" in source)
    return None if is_text or isinstance(source, bytes) else Path(source)


def _read(name: str, source: Pem | None, marker: bytes) -> bytes | None:
    if not source:
        return None
    if (path := _path(source)) is None:
        pem = source if isinstance(source, bytes) else str(source).encode()
    else:
        try:
            pem = path.read_bytes()
        except OSError as error:
            # A key that has lost its BEGIN line would pass for a path.
            shown = name if name == "private_key" else label(name, source)
            raise InvalidArgumentError(f"{shown} cannot be read: {error.strerror}") from None
    if marker not in pem:
        raise InvalidArgumentError(
            f"{label(name, source)} has no '-----BEGIN ... {marker.decode()}' line, "
            "expected PEM data for TLS, in ASCII or UTF-8"
        )
    return ascii_part(pem)


def _read_certificates(name: str, source: Pem | None) -> bytes | None:
    pem = _read(name, source, b"CERTIFICATE-----")
    if pem is not None:
        try:
            trial = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            trial.load_verify_locations(cadata=pem.decode())
        except ssl.SSLError:
            raise InvalidArgumentError(
                f"{label(name, source)} holds a damaged certificate, expected PEM data for TLS"
            ) from None
    return pem
