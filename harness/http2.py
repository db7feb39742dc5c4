"""Just enough HTTP/2 to do what gRPC's clients will not: stop halfway, or cost almost nothing."""

import socket
import struct
from typing import NamedTuple

DATA, HEADERS, RESET, SETTINGS, PING, WINDOW_UPDATE = 0, 1, 3, 4, 6, 8
END_STREAM = ACK = 1
_END_HEADERS = 4
_INITIAL_WINDOW_SIZE, _MAX_FRAME_SIZE = 4, 5


class Frame(NamedTuple):
    kind: int
    flags: int
    stream: int
    payload: bytes

    @property
    def ends_call(self):
        return self.kind == RESET or (self.kind == HEADERS and bool(self.flags & END_STREAM))


def framed(message):
    """A message as gRPC puts it in DATA frames."""
    return struct.pack(">BI", 0, len(message)) + message


class Connection:
    """It leaves flow control to its user. `window` is what each call may be sent unasked."""

    def __init__(self, address, window=1 << 24):
        if address.startswith("unix:"):
            self.socket = socket.socket(socket.AF_UNIX)
            self.socket.connect(address.removeprefix("unix:"))
        else:
            host, _, port = address.rpartition(":")
            self.socket = socket.create_connection((host, int(port)))
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._incoming = self.socket.makefile("rb", 1 << 16)
        self._last_stream = -1
        # What the server lets this connection send.
        self.credit = 65535
        self.socket.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        settings = _INITIAL_WINDOW_SIZE, window, _MAX_FRAME_SIZE, 1 << 22
        self.send(SETTINGS, 0, 0, struct.pack(">HIHI", *settings))
        self.send(WINDOW_UPDATE, 0, 0, struct.pack(">I", 1 << 30))
        # The server's wide window counts only once its settings are acknowledged.
        while (frame := self.receive()).kind != WINDOW_UPDATE:
            if frame.kind == SETTINGS and not frame.flags & ACK:
                self.send(SETTINGS, ACK, 0, b"")
        self.credit += int.from_bytes(frame.payload)

    def send(self, kind, flags, stream, payload):
        head = len(payload).to_bytes(3) + struct.pack(">BBI", kind, flags, stream)
        if len(payload) < 4096:
            self.socket.sendall(head + payload)
        else:
            self.socket.sendall(head, socket.MSG_MORE)
            self.socket.sendall(payload)

    def open_call(self, path, **metadata):
        fields = {":method": "POST", ":scheme": "http", ":path": path, ":authority": "localhost"}
        fields |= {"content-type": "application/grpc", "te": "trailers", **metadata}
        literals = [f"\0{chr(len(k))}{k}{chr(len(v))}{v}".encode() for k, v in fields.items()]
        self._last_stream += 2
        self.send(HEADERS, _END_HEADERS, self._last_stream, b"".join(literals))
        return self._last_stream

    def receive(self):
        """Raises ConnectionError at the end of the connection."""
        head = self._incoming.read(9)
        if len(head) < 9:
            raise ConnectionError("the server has closed the connection")
        payload = self._incoming.read(int.from_bytes(head[:3]))
        return Frame(*struct.unpack(">BBI", head[3:]), payload)

    def next_ending(self):
        """The frame that ends a call. gRPC writes its message there as plain text."""
        while not (frame := self.receive()).ends_call:
            pass
        return frame

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._incoming.close()
        self.socket.close()
