"""Real server processes, for tests and benchmarks."""

import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from pathlib import Path

import gradwire

ROOT = Path(__file__).parent.parent
GRADWIRE = [sys.executable, "-m", "gradwire_server"]
# So that no server writes into the user's own state directory.
_STATE_HOME = tempfile.TemporaryDirectory(prefix="gw-state-")


def environment(**extra):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("GRADWIRE_SERVE_")}
    paths = [str(ROOT / "client"), str(ROOT / "server"), str(ROOT), inherited.get("PYTHONPATH")]
    own = {"PYTHONPATH": os.pathsep.join(filter(None, paths)), "XDG_STATE_HOME": _STATE_HOME.name}
    return inherited | own | extra


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as unused:
        return unused.getsockname()[1]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still not so after {seconds} s"
        time.sleep(0.02)
    return result


def resident_bytes(pid, field="VmHWM"):
    """The peak by default, and VmRSS for the present."""
    return _status(pid, field) << 10


def _status(pid, field):
    return int(re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0])


class Server:
    """`gradwire serve` on a free port and a Unix socket. Later flags win over the defaults."""

    def __init__(self, *flags, command=GRADWIRE, env=None):
        self._folder = tempfile.TemporaryDirectory(prefix="gw-")
        self.folder = Path(self._folder.name)
        self.unix = f"unix:{self.folder}/grpc.sock"
        self._command = [*command, "serve", "--port=0", "--device=cpu", f"--unix={self.unix[5:]}"]
        self._command += map(str, flags)
        # A port may come up again, and another test's variables must not come with it.
        self._env = environment(**{"XDG_STATE_HOME": str(self.folder / "state")} | (env or {}))
        self.start()

    def start(self, *flags):
        with (self.folder / "log").open("a") as log:
            self.process = self._launch([*self._command, *flags], env=self._env, stderr=log)
        with self.process.stdout as output:
            line = next((line for line in output if line.startswith("listening on ")), None)
        if line is None:
            raise RuntimeError(f"the server exited with {self.process.wait()}: {self.log}")
        self.address = line.split()[-1]
        self.port = int(self.address.rpartition(":")[2])

    def _launch(self, command, **options):
        return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)

    def restart(self, *flags, clean=False):
        if clean:
            assert self.stop() == 0, self.log
        self.kill()
        self.start(f"--port={self.port}", *flags)

    def stop(self):
        self.process.terminate()
        return self.process.wait(60)

    @property
    def log(self):
        return (self.folder / "log").read_text()

    @property
    def http(self):
        return re.findall(r"http://[\d.:]+", self.log)[-1].replace("0.0.0.0", "127.0.0.1")

    def client(self, **options):
        return gradwire.Client(self.address, **options)

    def info(self):
        with self.client() as client:
            return client.info(timeout=float("inf"))

    def probe(self, path):
        try:
            return urllib.request.urlopen(f"{self.http}{path}").status
        except urllib.error.HTTPError as error:
            return error.code

    def metrics(self):
        """By name and labels, as they are written."""
        lines = urllib.request.urlopen(f"{self.http}/metrics").read().decode().splitlines()
        return {k: float(x) for k, x in (x.rsplit(" ", 1) for x in lines if x[0] != "#")}

    def peak_bytes(self):
        return resident_bytes(self.process.pid)

    def reset_peak(self):
        Path(f"/proc/{self.process.pid}/clear_refs").write_text("5")
        return self.peak_bytes()

    def threads(self):
        return _status(self.process.pid, "Threads")

    def wait_until_computing(self):
        """For a call that keeps a core busy for minutes, which no upload can be mistaken for."""
        wait_until(lambda: self.info().active_calls)
        before = self.cpu_seconds()
        wait_until(lambda: self.cpu_seconds() > before + 0.5)

    def cpu_seconds(self):
        times = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(times[11]) + int(times[12])) / os.sysconf("SC_CLK_TCK")

    def wait_until_empty(self):
        wait_until(lambda: (info := self.info()).memory_in_use == info.active_calls == 0)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.send_signal(signal.SIGTERM)
        try:
            self.process.wait(10)
        except subprocess.TimeoutExpired:
            self.kill()
        log = self.log
        self._folder.cleanup()
        assert "Traceback" not in log, log
