"""The embedded server: a child process behind a private Unix socket."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import weakref

from gradwire._base.errors import InvalidArgumentError, UnavailableError
from gradwire._connection.client import Client

_STOP_SECONDS = 5.0
# A socket's path holds about 100 bytes, and the private folder adds up to 40 to this one. gRPC
# reads the path as a list of URIs, so many characters would change its meaning.
_USABLE_TEMP_PATH = re.compile(r"[A-Za-z0-9_./-]{1,60}")
# The child finds its packages where this process does. PYTHONPATH could not hold a colon.
_CHILD = """
import json, sys
sys.path[:] = json.loads(sys.argv[1])
from gradwire_server.cli.embedded import main
sys.exit(main(*sys.argv[2:]))
"""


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
    if sys.platform == "win32":
        raise UnavailableError("local() needs Linux; on Windows, connect to a server with Client")
    usable = _USABLE_TEMP_PATH.fullmatch(tempfile.gettempdir())
    folder = tempfile.mkdtemp(prefix="gradwire-", dir=None if usable else "/tmp")
    path = os.path.join(folder, "grpc.sock")
    packages = json.dumps([entry for entry in sys.path if isinstance(entry, str) and entry])
    server = subprocess.Popen(
        [sys.executable, "-P", "-c", _CHILD, packages, path, device],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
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
