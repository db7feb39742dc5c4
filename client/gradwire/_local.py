"""The embedded server: a child process behind a private Unix socket."""

import os
import shutil
import subprocess
import sys
import tempfile
import weakref

from gradwire._client import Client
from gradwire._errors import InvalidArgumentError, UnavailableError

_STOP_SECONDS = 5.0
# A socket's path holds about 100 bytes, and the private folder adds up to 40 to this one.
_LONGEST_TEMP_PATH = 60


class _LocalClient(Client):
    def __init__(self, address: str, server: subprocess.Popen[str], folder: str) -> None:
        super().__init__(address)
        self._stop_server = weakref.finalize(self._session, _stop, server, folder, os.getpid())

    def close(self) -> None:
        super().close()
        self._stop_server()


def local(device: str = "auto") -> Client:
    """Starts a private server, and returns a client of it.

    `device` is "auto", "cpu" or "cuda:N". The server stops when the client closes or this process
    ends, however it ends.
    """
    if not isinstance(device, str):
        raise InvalidArgumentError(f"device is {device!r}, expected 'auto', 'cpu' or 'cuda:N'")
    short = len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_TEMP_PATH
    folder = tempfile.mkdtemp(prefix="gradwire-", dir=None if short else "/tmp")
    path = os.path.join(folder, "grpc.sock")
    server = subprocess.Popen(
        [sys.executable, "-P", "-m", "gradwire_server.cli.embedded", path, device],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        # The child finds its packages where this process does.
        env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        # Ctrl-C in a notebook or a REPL should end the call, not the server.
        start_new_session=True,
    )
    try:
        assert server.stdout is not None
        with server.stdout:
            outcome, _, reason = server.stdout.readline().strip().partition(": ")
        if outcome != "ready":
            error = InvalidArgumentError if outcome == "invalid" else UnavailableError
            raise error(reason or "the embedded server did not start; its error is printed above")
        return _LocalClient(f"unix:{path}", server, folder)
    except BaseException:
        _stop(server, folder, os.getpid())
        raise


def _stop(server: subprocess.Popen[str], folder: str, owner: int) -> None:
    if os.getpid() != owner:
        return
    server.terminate()
    try:
        server.wait(_STOP_SECONDS)
    except subprocess.TimeoutExpired:
        server.kill()
        server.wait()
    if server.stdin is not None:
        server.stdin.close()
    shutil.rmtree(folder, ignore_errors=True)
