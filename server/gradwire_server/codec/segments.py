"""Takes clients' shared memory over a side socket, since gRPC cannot pass descriptors."""

import asyncio
import contextlib
import mmap
import os
import secrets
import socket
import time

from gradwire._shared import memfd
from gradwire._shared.errors import BusyError, NotFoundError
from gradwire._shared.wire import SEGMENT_ACCEPTED, SEGMENT_SOCKET_SUFFIX

_HANDSHAKE_SECONDS = 10.0
_MOST_LINKS = 512
_MOST_INVITATIONS = 4096


class SegmentRegistry:
    """A segment needs an invitation, which comes over gRPC and so has passed its authentication."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._invitations: dict[str, float] = {}
        self._segments: dict[str, mmap.mmap] = {}
        self._links: set[asyncio.Task[None]] = set()
        self.listening = False
        self.mapped_bytes = 0

    def invite(self) -> str:
        now = time.monotonic()
        if len(self._invitations) >= _MOST_INVITATIONS:
            self._invitations = {name: end for name, end in self._invitations.items() if end > now}
        if len(self._invitations) >= _MOST_INVITATIONS:
            raise BusyError(f"more than the limit of {_MOST_INVITATIONS} handshakes are under way")
        name = secrets.token_hex(16)
        self._invitations[name] = now + _HANDSHAKE_SECONDS
        return name

    def find(self, name: str) -> mmap.mmap:
        if name not in self._segments:
            raise NotFoundError(f"segment is {name!r:.40}, expected one that is open")
        return self._segments[name]

    async def listen(self, grpc_path: str) -> None:
        """Serves until cancelled. If it cannot, clients stream instead."""
        path, loop = grpc_path + SEGMENT_SOCKET_SUFFIX, asyncio.get_running_loop()
        with socket.socket(socket.AF_UNIX) as listener:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
            listener.bind(path)
            listener.listen()
            listener.setblocking(False)
            self.listening = True
            try:
                while True:
                    await self._accept(loop, listener)
            finally:
                self.listening = False
                with contextlib.suppress(OSError):
                    os.unlink(path)

    async def _accept(self, loop: asyncio.AbstractEventLoop, listener: socket.socket) -> None:
        try:
            link, _ = await loop.sock_accept(listener)
        except OSError:
            # Out of descriptors, for now.
            await asyncio.sleep(0.1)
            return
        if len(self._links) >= _MOST_LINKS:
            link.close()
            return
        task = asyncio.create_task(self._hold(link))
        self._links.add(task)
        task.add_done_callback(self._links.discard)

    async def _hold(self, link: socket.socket) -> None:
        """Keeps a segment for as long as its link is open. Calls that use it keep it mapped."""
        with contextlib.suppress(OSError, ValueError), contextlib.ExitStack() as cleanup:
            cleanup.enter_context(link)
            await asyncio.wait_for(_readable(link), _HANDSHAKE_SECONDS)
            message, descriptors, _, _ = socket.recv_fds(link, 64, 1)
            for descriptor in descriptors:
                cleanup.callback(os.close, descriptor)
            name = message.decode()
            if self._invitations.pop(name, 0) < time.monotonic() or len(descriptors) != 1:
                return
            size = _safe_size(descriptors[0])
            if not 0 < size <= self._most_bytes - self.mapped_bytes:
                return
            self.mapped_bytes += size
            cleanup.callback(self._forget, name, size)
            flags = mmap.MAP_SHARED | mmap.MAP_POPULATE
            self._segments[name] = await asyncio.to_thread(mmap.mmap, descriptors[0], size, flags)
            link.send(SEGMENT_ACCEPTED)
            await _readable(link)

    def _forget(self, name: str, size: int) -> None:
        self.mapped_bytes -= size
        self._segments.pop(name, None)


def _safe_size(descriptor: int) -> int:
    """The size of a file whose pages cannot vanish under the server (a SIGBUS), or else 0."""
    if not memfd.seals_of(descriptor) & memfd.SEAL_SHRINK:
        return 0
    with open(memfd.create()) as ordinary:
        # A memfd of huge pages lives on another device, and can run out of pages.
        ordinary_device = os.fstat(ordinary.fileno()).st_dev
    status = os.fstat(descriptor)
    allocated = status.st_blocks * 512 >= status.st_size
    return status.st_size if allocated and status.st_dev == ordinary_device else 0


async def _readable(link: socket.socket) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(link.fileno(), ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(link.fileno())
