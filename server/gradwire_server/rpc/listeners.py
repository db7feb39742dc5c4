"""Where the server listens, with checks that explain a failure better than gRPC does."""

import os
import socket
import stat
from dataclasses import dataclass
from pathlib import Path

from gradwire._shared.target_names import is_loopback
from gradwire_server.device.interface import StartupError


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
    allow_unauthenticated: bool = False
    public_metrics: bool = False

    @property
    def is_beyond_loopback(self) -> bool:
        return self.port is not None and not is_loopback(self.host)

    @property
    def authenticates(self) -> bool:
        return self.token_file is not None or self.client_ca is not None

    @property
    def shows_names(self) -> bool:
        """Whether /metrics, which anyone may read, names groups and their functions."""
        return self.public_metrics or not (self.is_beyond_loopback and self.authenticates)

    def require_protection(self) -> None:
        if self.is_beyond_loopback and not (self.authenticates or self.allow_unauthenticated):
            raise StartupError(
                f"--host {self.host} is beyond loopback, so anyone who can reach it could read, "
                "change or delete every model; give --token-file or --client-ca, or "
                "--allow-unauthenticated (GRADWIRE_SERVE_ALLOW_UNAUTHENTICATED=true) if that is "
                "meant or something else keeps others out"
            )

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
    if not listeners.is_beyond_loopback:
        return []
    missing = ["TLS (--tls-cert)"] if listeners.tls_cert is None else []
    if not listeners.authenticates:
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
