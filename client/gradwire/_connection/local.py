"""The embedded server: a child process behind a private Unix socket."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import weakref
from typing import Any, Self

from gradwire._connection.client import Client
from gradwire._connection.weights import FilePath
from gradwire._shared.errors import GradwireError, InvalidArgumentError, UnavailableError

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
    def __init__(
        self, address: str, server: subprocess.Popen[str], folder: str, has_state: bool
    ) -> None:
        super().__init__(address)
        self._session.recipe["is_embedded"] = True
        self._has_state = has_state
        stopping = server, folder, os.getpid(), None if has_state else _STOP_SECONDS
        self._stop_server = weakref.finalize(self._session, _stop, *stopping)

    def __copy__(self) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy reaches the server, but does not own it.
        return object.__new__, (Client,), {"_session": self._session}

    def close(self) -> None:
        super().close()
        if self._stop_server() and self._has_state:
            raise GradwireError(
                "the embedded server ended without its final checkpoint, so the updates since the "
                "one before are lost; any cause is printed above"
            )


def local(device: str = "auto", *, state_dir: FilePath | None = None) -> Client:
    """Starts a private server, and returns a client of it.

    `device` is "auto", "cpu" or "cuda:N". The server stops when the client closes or this process
    ends, however it ends. With a `state_dir` it resumes from there, and saves its variables and
    published functions there before it stops.
    """
    if not isinstance(device, str):
        raise InvalidArgumentError(f"device is {device!r}, expected 'auto', 'cpu' or 'cuda:N'")
    if state_dir is not None and not (isinstance(state_dir, (str, os.PathLike)) and str(state_dir)):
        raise InvalidArgumentError(f"state_dir is {state_dir!r}, expected the path of a folder")
    return start_local(device, "" if state_dir is None else os.path.abspath(state_dir))


def start_local(
    device: str,
    state: str = "",
    memory: int = 0,
    host_memory: int = 0,
    *,
    print_passes: bool = False,
) -> Client:
    """`memory` is its memory limit. Without one, `host_memory` is, if it runs on the CPU."""
    if sys.platform == "win32":
        raise UnavailableError("local() needs Linux; on Windows, connect to a server with Client")
    usable = _USABLE_TEMP_PATH.fullmatch(tempfile.gettempdir())
    folder = tempfile.mkdtemp(prefix="gradwire-", dir=None if usable else "/tmp")
    path = os.path.join(folder, "grpc.sock")
    packages = json.dumps([entry for entry in sys.path if isinstance(entry, str) and entry])
    options = str(memory), str(host_memory), "1" * print_passes
    server = subprocess.Popen(
        [sys.executable, "-P", "-c", _CHILD, packages, path, device, state, *options],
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
        return _LocalClient(f"unix:{path}", server, folder, bool(state))
    except BaseException:
        _stop(server, folder, os.getpid(), _STOP_SECONDS)
        raise


def _stop(server: subprocess.Popen[str], folder: str, owner: int, patience: float | None) -> int:
    """Gives the exit status."""
    if os.getpid() != owner:
        return 0
    server.terminate()
    try:
        server.wait(patience)
    except subprocess.TimeoutExpired:
        server.kill()
        server.wait()
    if server.stdin is not None:
        server.stdin.close()
    shutil.rmtree(folder, ignore_errors=True)
    return server.returncode
