"""Who may call: TLS, client certificates and bearer tokens. All can be read again while serving."""

import codecs
import hashlib
import hmac
import re
import ssl
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import grpc

from gradwire._base.errors import UnauthenticatedError
from gradwire._base.pem import without_byte_order_marks
from gradwire_server.backends.base import StartupError
from gradwire_server.rpc.listeners import Listeners


def read_tokens(path: Path) -> list[str]:
    """One token a line. Blank lines, `#` comments, line ends and byte-order marks are dropped."""
    data = _read("--token-file", path)
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if utf16 else "utf-8", errors="replace")
    tokens = []
    for number, line in enumerate(text.splitlines(), 1):
        # A `#` inside a token is part of it.
        token = re.split(r"(?:^|\s)#", line.replace("\ufeff", ""))[0].strip()
        if token:
            # The message must not show the token.
            if not (token.isascii() and token.isprintable()) or " " in token:
                raise StartupError(
                    f"line {number} of --token-file {path} has a space or a character that is not "
                    "printable ASCII, expected one token a line, with any comment after ' #'"
                )
            tokens.append(token)
    if not tokens:
        raise StartupError(f"--token-file {path} holds no token, expected one a line")
    return tokens


def read_certificates(
    cert: Path | None, key: Path | None, client_ca: Path | None
) -> grpc.ServerCertificateConfiguration | None:
    if cert is None and key is None and client_ca is None:
        return None
    if cert is None or key is None:
        raise StartupError("TLS needs both --tls-cert and --tls-key")
    pair = _read_pem("--tls-key", key), _read_pem("--tls-cert", cert)
    roots = _read_pem("--client-ca", client_ca) if client_ca else None
    # gRPC would only say that it cannot bind.
    trial = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        trial.load_cert_chain(cert, key, password="")
    except OSError:
        raise StartupError(
            f"--tls-cert {cert} and --tls-key {key} are not "
            "a PEM certificate and its unencrypted key"
        ) from None
    try:
        if client_ca:
            trial.load_verify_locations(client_ca)
    except OSError:
        raise StartupError(f"--client-ca {client_ca} holds no PEM certificate") from None
    return grpc.ssl_server_certificate_configuration([pair], roots)


class Tokens:
    def __init__(self, tokens: list[str]) -> None:
        self.replace(tokens)

    def replace(self, tokens: list[str]) -> None:
        # Digests have one length, so a comparison gives away nothing of a token's.
        self._digests = [_digest(token) for token in tokens]

    def require_one_in(self, metadata: Iterable[tuple[str, Any]] | None) -> None:
        header = dict(metadata or ()).get("authorization", "")
        scheme, _, token = header.partition(" ")
        presented = _digest(token.strip())
        matches = [hmac.compare_digest(presented, digest) for digest in self._digests]
        if not (any(matches) and scheme.lower() == "bearer"):
            raise UnauthenticatedError(
                f"the token is {'wrong' if header else 'missing'}, "
                "expected the metadata 'authorization: Bearer TOKEN'"
            )


class Access:
    """The credentials and tokens that the listeners' files hold."""

    def __init__(self, listeners: Listeners) -> None:
        self._listeners = listeners
        self._certificates, tokens = self._read_all()
        self.tokens = Tokens(tokens) if tokens else None
        # gRPC calls back into these, but does not keep them alive.
        self._credentials: list[grpc.ServerCredentials] = []

    def new_credentials(self) -> grpc.ServerCredentials | None:
        """For one listener, whose handshakes then use the newest certificates."""
        if (in_use := self._certificates) is None:
            return None

        def if_changed() -> Any:
            nonlocal in_use
            before, in_use = in_use, self._certificates
            return None if in_use is before else in_use

        needs_client = self._listeners.client_ca is not None
        self._credentials.append(
            grpc.dynamic_ssl_server_credentials(in_use, if_changed, needs_client)
        )
        return self._credentials[-1]

    def reload(self) -> None:
        """Changes nothing unless every file is good."""
        self._certificates, tokens = self._read_all()
        if self.tokens is not None:
            self.tokens.replace(tokens)

    def _read_all(self) -> tuple[grpc.ServerCertificateConfiguration | None, list[str]]:
        files = self._listeners
        certificates = read_certificates(files.tls_cert, files.tls_key, files.client_ca)
        return certificates, read_tokens(files.token_file) if files.token_file else []


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()


def _read_pem(flag: str, path: Path) -> bytes:
    return without_byte_order_marks(_read(flag, path))


def _read(flag: str, path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise StartupError(f"cannot read {flag} {path}: {error.strerror}") from None
