"""A TCP relay in front of a server, which a test can pause or cut."""

import contextlib
import socket
import threading


class Relay:
    def __init__(self, address):
        self._server = address.rsplit(":", 1)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"
        self._sockets = []
        self.refusing = False
        self.connections = self.request_bytes = 0
        # After this many more bytes from the server, replies wait for `resume`.
        self.bytes_until_pause = float("inf")
        # Asked before each piece is passed on, with whether that is part of a reply.
        self.should_cut = lambda is_reply: False
        self.paused, self.resume = threading.Event(), threading.Event()
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        while self._sockets:
            with self._sockets.pop() as link, contextlib.suppress(OSError):
                link.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with contextlib.suppress(OSError):
            while client := self._listener.accept()[0]:
                self.connections += 1
                if self.refusing:
                    client.close()
                    continue
                try:
                    server = socket.create_connection(self._server)
                except ConnectionError:
                    client.close()
                    continue
                self._sockets += [client, server]
                for link in (client, server):
                    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                for ends in ((client, server, False), (server, client, True)):
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, target, is_reply):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                if self.should_cut(is_reply):
                    source.shutdown(socket.SHUT_RDWR)
                    break
                if is_reply:
                    self.bytes_until_pause -= len(data)
                    if self.bytes_until_pause < 0:
                        self.paused.set()
                        self.resume.wait()
                else:
                    self.request_bytes += len(data)
                target.sendall(data)
        with contextlib.suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.resume.set()
        self._sockets.append(self._listener)
        self.cut()
