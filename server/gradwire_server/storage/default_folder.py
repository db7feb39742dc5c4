"""Where a server keeps its variables when it is given no --state-dir."""

import os
import urllib.parse
from pathlib import Path

from gradwire_server.device.interface import StartupError

WITHOUT_IT = "give --state-dir DIR, or --in-memory to keep nothing when the server stops"
# Opening a server to the network, or closing it again, must not change its folder.
_USUAL_HOSTS = ("127.0.0.1", "localhost", "::1", "0.0.0.0", "::")


def default_folder(host: str, port: int) -> Path:
    """Servers on other addresses of one machine can share a port, so those are part of the name.

    The machine's name is not: it changes when a container is replaced, or a job moves.
    """
    name, host = f"port-{port}", host.lower()
    if host not in _USUAL_HOSTS:
        name += f"-on-{urllib.parse.quote(host, safe='')}"
    return _user_state_directory() / "gradwire" / name


def _user_state_directory() -> Path:
    # The XDG specification says to ignore a relative path.
    if os.path.isabs(chosen := os.environ.get("XDG_STATE_HOME", "")):
        return Path(chosen)
    if not os.path.isabs(home := os.path.expanduser("~")):
        raise StartupError(
            f"neither XDG_STATE_HOME nor HOME names a folder to keep variables in; {WITHOUT_IT}"
        )
    return Path(home, ".local", "state")
