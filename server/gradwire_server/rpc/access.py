"""Who may call: TLS, client certificates and bearer tokens. All can be read again while serving."""

import hashlib
import hmac
import re
import secrets
import ssl
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import grpc

from gradwire._shared import pem
from gradwire._shared.errors import UnauthenticatedError
from gradwire_server.device.interface import StartupError
from gradwire_server.rpc.listeners import Listeners
from gradwire_server.state.groups import Caller

_OWN_GROUP = "token:"
_GROUP = re.compile(rf"(?i)group=([a-z0-9_.-]{{1,64}}|{_OWN_GROUP}[0-9a-f]{{16}})")


def read_tokens(path: Path, group_key: bytes = b"") -> dict[str, Caller]:
    """A line is `TOKEN [group=NAME] [read-only]`. Blank lines and `#` comments are dropped.

    A token that names no group gets one of its own. With a secret `group_key`, that group's name
    gives away nothing of the token.
    """
    text = _read("--token-file", path).decode("utf-8-sig", errors="replace")
    tokens: dict[str, Caller] = {}
    spellings: dict[str, str] = {}
    for number, line in enumerate(text.splitlines(), 1):
        # A `#` inside a token is part of it.
        if words := re.split(r"(?:^|\s)#", line)[0].split():
            # No message may show a token.
            place = f"line {number} of --token-file {path}"
            caller = _caller(place, group_key, *words)
            if tokens.setdefault(words[0], caller) != caller:
                raise StartupError(f"{place} repeats a token with other rights, expected it once")
            if (first := spellings.setdefault(caller.group.lower(), caller.group)) != caller.group:
                raise StartupError(f"{place} has group={caller.group}, and an earlier one {first}")
    if not tokens:
        raise StartupError(f"--token-file {path} holds no token, expected one a line")
    return tokens


def _caller(place: str, group_key: bytes, token: str, *options: str) -> Caller:
    groups = [found[1] for option in options if (found := _GROUP.fullmatch(option))]
    marks = [option for option in options if option.lower() == "read-only"]
    is_option = token.lower() == "read-only" or _GROUP.fullmatch(token)
    is_understood = len(groups) <= 1 and len(groups) + len(marks) == len(options)
    if is_option or not (is_understood and token.isascii() and token.isprintable()):
        raise StartupError(
            f"{place} has a space or a character that is not printable ASCII, or no token; "
            "expected TOKEN, then perhaps group=NAME (letters, digits, _ . -) and read-only, with "
            "any comment after ' #', in a file that is saved as UTF-8"
        )
    own = _OWN_GROUP + hmac.digest(group_key, token.encode(), "sha256")[:8].hex()
    return Caller(groups[0] if groups else own, bool(marks))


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
            "a PEM certificate and its unencrypted key, in ASCII or UTF-8"
        ) from None
    try:
        if client_ca:
            trial.load_verify_locations(client_ca)
    except OSError:
        raise StartupError(
            f"--client-ca {client_ca} holds no PEM certificate in ASCII or UTF-8"
        ) from None
    return grpc.ssl_server_certificate_configuration([pair], roots)


class Tokens:
    def __init__(self, tokens: dict[str, Caller]) -> None:
        self.replace(tokens)

    def replace(self, tokens: dict[str, Caller]) -> None:
        # Digests have one length, so a comparison gives away nothing of a token's.
        self._callers = [(_digest(token), caller) for token, caller in tokens.items()]

    @property
    def groups(self) -> set[str]:
        return {caller.group for _, caller in self._callers}

    def caller_of(self, metadata: Iterable[tuple[str, Any]] | None) -> Caller:
        header = dict(metadata or ()).get("authorization", "")
        scheme, _, token = header.partition(" ")
        presented = _digest(token.strip())
        matches = [x for digest, x in self._callers if hmac.compare_digest(presented, digest)]
        if not (matches and scheme.lower() == "bearer"):
            raise UnauthenticatedError(
                f"the token is {'wrong' if header else 'missing'}, "
                "expected the metadata 'authorization: Bearer TOKEN'"
            )
        return matches[0]


class Access:
    """The credentials and tokens that the listeners' files hold."""

    def __init__(self, listeners: Listeners, group_key: bytes | None) -> None:
        """With no `group_key`, a token's own group lasts only as long as this process."""
        self._group_key = group_key or secrets.token_bytes(32)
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

    def _read_all(self) -> tuple[grpc.ServerCertificateConfiguration | None, dict[str, Caller]]:
        files = self._listeners
        certificates = read_certificates(files.tls_cert, files.tls_key, files.client_ca)
        tokens = read_tokens(files.token_file, self._group_key) if files.token_file else {}
        return certificates, tokens


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()


def _read_pem(flag: str, path: Path) -> bytes:
    return pem.ascii_part(_read(flag, path))


def _read(flag: str, path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise StartupError(f"cannot read {flag} {path}: {error.strerror}") from None
