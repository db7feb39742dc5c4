"""Closes connections whose clients have stopped reading.

gRPC frees nothing of a call that was reset until the write under way on its connection has ended,
and has no way to close one connection.

A full buffer proves nothing: it is also full in a healthy download. And gRPC's name for a client
may stand for others, on a Unix socket or behind a proxy. So each suspect is watched, and is closed
only if it then takes no byte at all.
"""

import array
import contextlib
import fcntl
import os
import select
import socket
import termios
import urllib.parse
from collections.abc import Iterator
from dataclasses import dataclass

# Where Linux's struct tcp_info has tcpi_bytes_acked.
_BYTES_ACKED = slice(120, 128)


@dataclass
class _Suspect:
    descriptor: int
    progress: object
    seconds_left: float
    # Of a Unix socket: the size to give back to its buffer.
    buffer_size: int | None = None


class BlockedSockets:
    def __init__(self, unix_path: str | None) -> None:
        self._unix_path = unix_path
        # By inode, since a descriptor's number may be reused.
        self._suspects: dict[int, _Suspect] = {}

    def watch(self, peers: set[str], seconds: float) -> None:
        """`peers` are as gRPC names them."""
        names = {urllib.parse.unquote(peer) for peer in peers}
        any_local = any(name.startswith("unix") for name in names)
        for descriptor in _own_descriptors():
            with contextlib.suppress(OSError), _duplicate(descriptor) as connection:
                other_end = connection.getpeername()
                if connection.family == socket.AF_UNIX:
                    is_meant = any_local and connection.getsockname() == self._unix_path
                else:
                    is_meant = isinstance(other_end, tuple) and _name(*other_end[:2]) in names
                inode = _inode(connection)
                if is_meant and inode not in self._suspects and not _is_writable(connection):
                    self._suspects[inode] = _begin_watching(connection, descriptor, seconds)

    def pass_time(self, seconds: float) -> None:
        suspects, self._suspects = self._suspects, {}
        for inode, suspect in suspects.items():
            suspect.seconds_left -= seconds
            with contextlib.suppress(OSError), _duplicate(suspect.descriptor) as connection:
                if _inode(connection) != inode:
                    continue
                if _is_writable(connection) or _progress(connection) != suspect.progress:
                    if suspect.buffer_size is not None:
                        _resize_buffer(connection, suspect.buffer_size)
                elif suspect.seconds_left <= 0:
                    connection.shutdown(socket.SHUT_RDWR)
                else:
                    self._suspects[inode] = suspect


def _begin_watching(connection: socket.socket, descriptor: int, seconds: float) -> _Suspect:
    if connection.family != socket.AF_UNIX:
        return _Suspect(descriptor, _progress(connection), seconds)
    # A Unix socket counts only the bytes that wait, and gRPC tops those up at once. In a smaller
    # buffer it cannot, so any reading shows.
    size = connection.getsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF)
    waiting = _waiting_bytes(connection)
    _resize_buffer(connection, waiting // 2)
    return _Suspect(descriptor, waiting, seconds, size)


def _progress(connection: socket.socket) -> object:
    """Something that changes when the client reads."""
    if connection.family == socket.AF_UNIX:
        return _waiting_bytes(connection)
    info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _BYTES_ACKED.stop)
    return info[_BYTES_ACKED]


def _waiting_bytes(connection: socket.socket) -> int:
    count = array.array("i", [0])
    fcntl.ioctl(connection, termios.TIOCOUTQ, count)
    return count[0]


def _resize_buffer(connection: socket.socket, size: int) -> None:
    # Linux doubles what it is given.
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, size // 2)


def _own_descriptors() -> list[int]:
    try:
        return list(map(int, os.listdir("/proc/self/fd")))
    except OSError:
        return []


@contextlib.contextmanager
def _duplicate(descriptor: int) -> Iterator[socket.socket]:
    """So that a number which is reused meanwhile cannot lead to another socket."""
    copy = os.dup(descriptor)
    try:
        connection = socket.socket(fileno=copy)
    except OSError:
        os.close(copy)
        raise
    with connection:
        yield connection


def _inode(connection: socket.socket) -> int:
    return os.fstat(connection.fileno()).st_ino


def _name(host: str, port: int) -> str:
    host = host.removeprefix("::ffff:")
    return f"ipv6:[{host}]:{port}" if ":" in host else f"ipv4:{host}:{port}"


def _is_writable(connection: socket.socket) -> bool:
    poller = select.poll()
    poller.register(connection, select.POLLOUT)
    return bool(poller.poll(0))
