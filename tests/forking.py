"""Starts `gradwire` as a fork of a process that has imported it, which saves a second each time.

As a program, it is that process. It takes requests on the socket that is its standard input.
"""

import atexit
import contextlib
import functools
import gc
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading

_MODULES = "gradwire_server", "harness.emulator"
# These are read when Python starts or a library is imported, which for a fork is too early.
_EARLY_VARIABLES = "PYTHON", "NUMBA_", "OPENBLAS_", "OMP_", "LD_", "GRPC_", "MALLOC_"
_LONGEST_REQUEST = 1 << 20


class Fork:
    """Has the part of `subprocess.Popen` that the tests use."""

    def __init__(self, args, statuses):
        self.args, self.stdout, self.returncode = args, None, None
        # The process id comes first, and the exit status follows.
        self._statuses, self._lock = statuses, threading.Lock()
        self.pid = self._next_number()

    def _next_number(self):
        if not (message := self._statuses.recv(64)):
            raise RuntimeError("the process that forks servers has failed")
        return int(message)

    def poll(self):
        with self._lock:
            if self.returncode is None and select.select([self._statuses], [], [], 0)[0]:
                with self._statuses:
                    self.returncode = self._next_number()
        return self.returncode

    def wait(self, timeout=None):
        if self.poll() is None:
            select.select([self._statuses], [], [], timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


class Forker:
    def __init__(self, env):
        self._env = env

    def start(self, command, *, env, stderr, cwd=None):
        """Its standard output is a pipe of text. What a fork cannot do gets a new process."""
        is_known = command[0] == sys.executable and (command[1] == "-c" or command[2] in _MODULES)
        if not is_known or _early_part(env) != _early_part(self._env):
            pipes = {"stdout": subprocess.PIPE, "stderr": stderr}
            return subprocess.Popen(command, env=env, cwd=cwd, text=True, **pipes)
        request = json.dumps([list(map(str, command[1:])), env, str(cwd or os.getcwd())]).encode()
        (output, its_output), (statuses, its_statuses) = os.pipe(), _socket_pair()
        with its_statuses, open(its_output, "wb"):
            files = its_output, stderr.fileno(), its_statuses.fileno()
            socket.send_fds(self._requests, [request], files)
        process = Fork(command, statuses)
        process.stdout = open(output)  # noqa: SIM115
        return process

    def run(self, command, *, env, cwd=None):
        """Like `subprocess.run`, with both outputs captured as text."""
        with tempfile.TemporaryFile("w+") as errors:
            process = self.start(command, env=env, stderr=errors, cwd=cwd)
            try:
                with process.stdout:
                    output = process.stdout.read()
                status = process.wait()
            finally:
                process.kill()
            errors.seek(0)
            return subprocess.CompletedProcess(command, status, output, errors.read())

    @functools.cached_property
    def _requests(self):
        requests, its_requests = _socket_pair()
        with its_requests:
            command = [sys.executable, "-P", "-m", __name__]
            process = subprocess.Popen(
                command, env=self._env, stdin=its_requests, stdout=subprocess.DEVNULL
            )
        atexit.register(lambda: (process.kill(), process.wait()))
        return requests


def _early_part(env):
    return {name: x for name, x in env.items() if name.startswith(_EARLY_VARIABLES)}


def _socket_pair():
    return socket.socketpair(type=socket.SOCK_SEQPACKET)


def _import_the_server():
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    from numba.core.registry import cpu_target

    import gradwire_server.cli.embedded
    import gradwire_server.cli.group
    from gradwire_server.cpu import sharing

    with contextlib.suppress(ImportError):
        import gradwire.onnx  # noqa: F401
    gradwire_server.ops.kernels_of("cpu")
    sharing.prepare()
    cpu_target.target_context.refresh()
    gc.collect()
    gc.freeze()


def _fork_for_each_request():
    """Returns only in a fork, with its arguments."""
    requests = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        request, files, *_ = socket.recv_fds(requests, _LONGEST_REQUEST, 3)
        if not request:
            os._exit(0)
        if os.fork() == 0:
            requests.close()
            return _become(*json.loads(request), *files)
        for file in files:
            os.close(file)


def _become(arguments, env, cwd, stdout, stderr, statuses):
    """Forks again, so that a parent is there to report the exit status."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if pid := os.fork():
        os.close(stdout)
        with contextlib.suppress(OSError):
            os.write(statuses, b"%d" % pid)
            os.write(statuses, b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        os._exit(0)
    os.dup2(stdout, 1)
    os.dup2(stderr, 2)
    for file in stdout, stderr, statuses:
        os.close(file)
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    return arguments


if __name__ == "__main__":
    _import_the_server()
    option, *sys.argv = _fork_for_each_request()
    if option == "-c":
        exec(sys.argv[0], {"__name__": "__main__"})
    else:
        runpy.run_module(sys.argv[0], run_name="__main__")
