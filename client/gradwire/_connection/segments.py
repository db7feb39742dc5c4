"""The client's shared memory: sealed memfds, passed to the server once and then reused."""

import contextlib
import mmap
import os
import socket
import time

from gradwire._connection.rpcs import Connection
from gradwire._shared import memfd
from gradwire._shared.call import Call
from gradwire._shared.errors import GradwireError
from gradwire._shared.free_list import FreeList
from gradwire._shared.wire import SEGMENT_ACCEPTED, SEGMENT_SOCKET_SUFFIX
from gradwire.v1.service_pb2 import OpenSegmentResponse

# A segment is a second copy of a call's tensors, so past this size memory matters more than speed.
_LARGEST_SEGMENT = 2 << 30
_HANDSHAKE_SECONDS = 5.0
_PAUSE_AFTER_FAILURE = 10.0


class Segment:
    """The server maps it for as long as `link` is open, so a killed client leaves nothing."""

    def __init__(self, name: str, memory: mmap.mmap, link: socket.socket) -> None:
        self.name = name
        self.memory = memory
        self._link = link

    def is_mapped(self) -> bool:
        try:
            self._link.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def __del__(self) -> None:
        self._link.close()


class SegmentPool:
    def __init__(self, connection: Connection, socket_path: str) -> None:
        self._connection = connection
        self._side_path = socket_path + SEGMENT_SOCKET_SUFFIX
        self._idle: FreeList[Segment] = FreeList()
        self._paused_until = 0.0

    def acquire(self, size: int, call: Call) -> Segment | None:
        """A segment of at least `size` bytes, or None if the call should stream."""
        while segment := self._idle.take(size, float("inf")):
            if segment.is_mapped():
                return segment
        if not 0 < size <= _LARGEST_SEGMENT or time.monotonic() < self._paused_until:
            return None
        # The new segment can serve every call that the idle ones could.
        self.clear()
        try:
            return self._create(size + size // 16, call)
        except (OSError, GradwireError):
            self._paused_until = time.monotonic() + _PAUSE_AFTER_FAILURE
            return None

    def release(self, segment: Segment) -> None:
        if self._connection.usable:
            self._idle.put(len(segment.memory), segment)

    def clear(self) -> None:
        self._idle.trim(0)

    def _create(self, size: int, call: Call) -> Segment:
        with contextlib.ExitStack() as always, contextlib.ExitStack() as on_failure:
            link = on_failure.enter_context(socket.socket(socket.AF_UNIX))
            link.settimeout(min(_HANDSHAKE_SECONDS, call.remaining() or _HANDSHAKE_SECONDS))
            link.connect(self._side_path)
            descriptor = memfd.create()
            always.callback(os.close, descriptor)
            os.posix_fallocate(descriptor, 0, size)
            memfd.add_seals(descriptor, memfd.SEAL_SHRINK | memfd.SEAL_GROW | memfd.SEAL_SEAL)
            memory = mmap.mmap(descriptor, size, mmap.MAP_SHARED | mmap.MAP_POPULATE)
            reply = self._connection.unary("OpenSegment", b"", call)
            name = OpenSegmentResponse.FromString(reply).segment
            socket.send_fds(link, [name.encode()], [descriptor])
            if link.recv(len(SEGMENT_ACCEPTED)) != SEGMENT_ACCEPTED:
                raise ConnectionRefusedError("the server refused the segment")
            link.setblocking(False)
            on_failure.pop_all()
            return Segment(name, memory, link)
