"""The HTTP port: /metrics, /healthz and /readyz."""

import socket
import socketserver
import threading
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

_CLIENT_SECONDS = 5.0


class ProbeServer(socketserver.ThreadingTCPServer):
    """Runs on its own threads, so it answers while the kernels compile."""

    allow_reuse_address = True
    daemon_threads = True

    def __init__(
        self, host: str, port: int, registry: CollectorRegistry, is_ready: Callable[[], bool]
    ) -> None:
        self.registry = registry
        self.is_ready = is_ready
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)
        threading.Thread(target=self.serve_forever, name="gradwire-http", daemon=True).start()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A prober that hangs up early is no event."""


class _Handler(BaseHTTPRequestHandler):
    server: ProbeServer
    timeout = _CLIENT_SECONDS

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if path == "/metrics":
            self._reply(HTTPStatus.OK, generate_latest(self.server.registry), CONTENT_TYPE_LATEST)
        elif path == "/healthz" or (path == "/readyz" and self.server.is_ready()):
            self._reply(HTTPStatus.OK, b"ok\n")
        elif path == "/readyz":
            self._reply(HTTPStatus.SERVICE_UNAVAILABLE, b"not ready\n")
        else:
            self._reply(HTTPStatus.NOT_FOUND, b"try /metrics, /healthz or /readyz\n")

    def log_message(self, format: str, *args: Any) -> None:
        """Probes come every few seconds, and are not logged."""

    def _reply(self, status: HTTPStatus, body: bytes, content_type: str = "text/plain") -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
