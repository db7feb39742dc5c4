"""Closes connections whose clients have stopped reading.

gRPC frees nothing of a call that was reset until the write under way on its connection has ended,
and has no way to close one connection.
"""

import contextlib
import os
import select
import socket
import urllib.parse
from collections.abc import Iterator


def close_blocked(peers: set[str], unix_path: str | None) -> None:
    """`peers` are as gRPC names them. A connection that can take more bytes is left alone."""
    names = {urllib.parse.unquote(peer) for peer in peers}
    # Clients of a Unix socket have no names, so all that are blocked go.
    any_local = any(name.startswith("unix") for name in names)
    for connection in _own_sockets():
        with contextlib.suppress(OSError):
            other_end = connection.getpeername()
            if connection.family == socket.AF_UNIX:
                is_meant = any_local and connection.getsockname() == unix_path
            else:
                is_meant = isinstance(other_end, tuple) and _name(*other_end[:2]) in names
            if is_meant and not _is_writable(connection):
                connection.shutdown(socket.SHUT_RDWR)


def _own_sockets() -> Iterator[socket.socket]:
    """Duplicates, so that a number which is reused meanwhile cannot lead to another socket."""
    try:
        numbers = os.listdir("/proc/self/fd")
    except OSError:
        return
    for number in numbers:
        with contextlib.suppress(OSError), contextlib.ExitStack() as cleanup:
            descriptor = os.dup(int(number))
            cleanup.callback(os.close, descriptor)
            connection = socket.socket(fileno=descriptor)
            cleanup.callback(connection.detach)
            yield connection


def _name(host: str, port: int) -> str:
    host = host.removeprefix("::ffff:")
    return f"ipv6:[{host}]:{port}" if ":" in host else f"ipv4:{host}:{port}"


def _is_writable(connection: socket.socket) -> bool:
    poller = select.poll()
    poller.register(connection, select.POLLOUT)
    return bool(poller.poll(0))
