"""Who may call: TLS, client certificates and bearer tokens."""

import codecs
import hashlib
import hmac
import ssl
from collections.abc import Callable
from pathlib import Path
from typing import Any

import grpc

from gradwire_server.backends.base import StartupError

_OPEN_PREFIX = "/grpc.health.v1.Health/"


def read_tokens(path: Path) -> list[str]:
    """One token a line. Blank lines, `#` comments, line ends and byte-order marks are dropped."""
    data = _read("--token-file", path)
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if utf16 else "utf-8", errors="replace")
    tokens = []
    for number, line in enumerate(text.splitlines(), 1):
        token = line.replace("\ufeff", "").strip()
        if token and not token.startswith("#"):
            # The message must not show the token.
            if not (token.isascii() and token.isprintable()) or " " in token:
                raise StartupError(
                    f"line {number} of --token-file {path} has a space or a character that is not "
                    "printable ASCII, expected one token a line"
                )
            tokens.append(token)
    if not tokens:
        raise StartupError(f"--token-file {path} holds no token, expected one a line")
    return tokens


def server_credentials(
    cert: Path | None, key: Path | None, client_ca: Path | None
) -> grpc.ServerCredentials | None:
    if cert is None and key is None and client_ca is None:
        return None
    if cert is None or key is None:
        raise StartupError("TLS needs both --tls-cert and --tls-key")
    pair = _read("--tls-key", key), _read("--tls-cert", cert)
    roots = _read("--client-ca", client_ca) if client_ca else None
    # gRPC would only say that it cannot bind.
    trial = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        trial.load_cert_chain(cert, key, password="")
    except ssl.SSLError:
        raise StartupError(
            f"--tls-cert {cert} and --tls-key {key} are not "
            "a PEM certificate and its unencrypted key"
        ) from None
    try:
        if client_ca:
            trial.load_verify_locations(client_ca)
    except ssl.SSLError:
        raise StartupError(f"--client-ca {client_ca} holds no PEM certificate") from None
    return grpc.ssl_server_credentials([pair], roots, require_client_auth=roots is not None)


class TokenGate(grpc.aio.ServerInterceptor):
    """Refuses every RPC but health unless it carries one of the tokens."""

    def __init__(self, tokens: list[str], on_refusal: Callable[[], None]) -> None:
        # Digests have one length, so a comparison gives away nothing of a token's.
        self._digests = [_digest(token) for token in tokens]
        self._on_refusal = on_refusal

    async def intercept_service(self, continuation: Any, handler_call_details: Any) -> Any:
        header = dict(tuple(handler_call_details.invocation_metadata or ())).get(
            "authorization", ""
        )
        scheme, _, token = header.partition(" ")
        presented = _digest(token.strip())
        matches = [hmac.compare_digest(presented, digest) for digest in self._digests]
        allowed = any(matches) and scheme.lower() == "bearer"
        if allowed or handler_call_details.method.startswith(_OPEN_PREFIX):
            return await continuation(handler_call_details)
        self._on_refusal()
        problem = "wrong" if header else "missing"

        async def refuse(requests: Any, context: Any) -> None:
            details = f"the token is {problem}, expected the metadata 'authorization: Bearer TOKEN'"
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, details)

        # A streaming handler answers any kind of RPC, and reads none of its messages.
        return grpc.stream_stream_rpc_method_handler(refuse)


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()


def _read(flag: str, path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise StartupError(f"cannot read {flag} {path}: {error.strerror}") from None
