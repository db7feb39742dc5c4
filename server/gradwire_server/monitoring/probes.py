"""The HTTP port: /metrics, /healthz and /readyz."""

import contextlib
import socket
import socketserver
import threading
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from gradwire_server.scheduling.allowance import Places

_CLIENT_SECONDS = 5.0
_MOST_CLIENTS = 32


class ProbeServer(socketserver.ThreadingTCPServer):
    """Runs on its own threads, so it answers while the kernels compile."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 128

    def __init__(
        self,
        host: str,
        port: int,
        registry: CollectorRegistry,
        is_ready: Callable[[], bool],
        find_fault: Callable[[], str | None],
    ) -> None:
        """`find_fault` describes any fault that only a restart would cure."""
        self.registry = registry
        self.is_ready = is_ready
        self.find_fault = find_fault
        self._clients: Places[socket.socket] = Places(_MOST_CLIENTS, _cut_off)
        self._lock = threading.Lock()
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)
        threading.Thread(target=self.serve_forever, name="gradwire-http", daemon=True).start()

    def process_request(self, request: Any, client_address: Any) -> None:
        with self._lock:
            self._clients.enter(request)
        super().process_request(request, client_address)

    def shutdown_request(self, request: Any) -> None:
        with self._lock:
            self._clients.leave(request)
        super().shutdown_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A prober that hangs up early is no event."""


def _cut_off(client: socket.socket) -> None:
    with contextlib.suppress(OSError):
        client.shutdown(socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    server: ProbeServer
    timeout = _CLIENT_SECONDS

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        if path == "/metrics":
            self._reply(HTTPStatus.OK, generate_latest(self.server.registry), CONTENT_TYPE_LATEST)
        elif path not in ("/healthz", "/readyz"):
            self._reply(HTTPStatus.NOT_FOUND, b"try /metrics, /healthz or /readyz\n")
        elif path == "/readyz" and not self.server.is_ready():
            # HAProxy takes 404 to mean "send no new calls, but let the running ones finish".
            drain = query == "drain=404"
            status = HTTPStatus.NOT_FOUND if drain else HTTPStatus.SERVICE_UNAVAILABLE
            self._reply(status, b"not ready\n")
        elif fault := self.server.find_fault():
            self._reply(HTTPStatus.SERVICE_UNAVAILABLE, f"{fault}\n".encode())
        else:
            self._reply(HTTPStatus.OK, b"ok\n")

    def log_message(self, format: str, *args: Any) -> None:
        """Probes come every few seconds, and are not logged."""

    def _reply(self, status: HTTPStatus, body: bytes, content_type: str = "text/plain") -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
