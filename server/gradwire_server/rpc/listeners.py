"""Where the server listens, with checks that explain a failure better than gRPC does."""

import os
import socket
import stat
from dataclasses import dataclass
from pathlib import Path

from gradwire._base.target_names import is_loopback
from gradwire_server.backends.base import StartupError


@dataclass(frozen=True)
class Listeners:
    host: str = "127.0.0.1"
    # None turns a listener off, and port 0 picks a free one.
    port: int | None = 50051
    unix: str | None = None
    http_port: int | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    client_ca: Path | None = None
    token_file: Path | None = None

    def address(self, port: int) -> str:
        return f"[{self.host}]:{port}" if ":" in self.host else f"{self.host}:{port}"

    def cannot_listen(self, port: int, error: OSError) -> StartupError:
        return StartupError(f"cannot listen on {self.address(port)}: {_reason(error)}")

    def require_free(self) -> None:
        if self.port is not None:
            try:
                family, _, _, _, place = socket.getaddrinfo(
                    self.host, self.port, type=socket.SOCK_STREAM
                )[0]
                with socket.socket(family) as trial:
                    trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                    trial.bind(place)
            except OSError as error:
                raise self.cannot_listen(self.port, error) from None
        if self.unix is not None:
            try:
                _require_free_path(self.unix)
            except OSError as error:
                raise StartupError(f"cannot listen on unix:{self.unix}: {_reason(error)}") from None


def missing_protection(listeners: Listeners) -> list[str]:
    if listeners.port is None or is_loopback(listeners.host):
        return []
    missing = ["TLS (--tls-cert)"] if listeners.tls_cert is None else []
    if listeners.token_file is None and listeners.client_ca is None:
        missing.append("authentication (--token-file or --client-ca)")
    return missing


def _require_free_path(path: str) -> None:
    # gRPC would unlink the socket of a running server and take its place.
    if os.path.exists(path) and stat.S_ISSOCK(os.stat(path).st_mode):
        with socket.socket(socket.AF_UNIX) as trial:
            if trial.connect_ex(path) != 0:
                os.unlink(path)
    with socket.socket(socket.AF_UNIX) as trial:
        trial.bind(path)
    os.unlink(path)


def _reason(error: OSError) -> str:
    return (error.strerror or str(error)).lower()
