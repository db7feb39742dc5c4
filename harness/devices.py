"""The devices that the op suite runs on."""

import functools
import importlib.util
import os
import shutil
import subprocess
import sys

from harness.servers import GRADWIRE, ROOT, Server

# "sanitized" is the emulated GPU under AddressSanitizer, with its threads in the other order.
NAMES = ("cpu", "emulated", "sanitized", "cuda")
# Another environment may lend its CuPy to one that has the frameworks.
EMULATOR = [os.environ.get("EMULATOR_PYTHON", sys.executable), "-m", "harness.emulator"]
EMULATOR_ENV = {"CUPY_CACHE_DIR": str(ROOT / "build" / "emulator-cache")}
_SERVER_PACKAGES = (
    "click",
    "grpc_health",
    "grpc_reflection",
    "prometheus_client",
    "safetensors",
    "uvloop",
)


@functools.cache
def why_missing(device):
    is_lent = device != "cuda" and "EMULATOR_PYTHON" in os.environ
    if not (is_lent or importlib.util.find_spec("cupy")):
        return "CuPy is not installed"
    if device != "cuda":
        return None if shutil.which("g++") else "the emulated GPU needs g++"
    probe = [sys.executable, "-c", "import cupy; cupy.cuda.runtime.getDeviceCount()"]
    return "no GPU" if subprocess.run(probe, capture_output=True).returncode else None


def missing_server_packages():
    return [name for name in _SERVER_PACKAGES if not importlib.util.find_spec(name)]


def start(device, *flags, env=None, emulating=Server):
    """`emulating` is the class of an emulated GPU's server."""
    env = dict(env or {})
    command = GRADWIRE if device == "cuda" else EMULATOR
    if missing_server_packages():
        command = [
            sys.executable,
            "-m",
            "harness.bare_server",
            *["--emulated"] * (device != "cuda"),
        ]
    if device == "cuda":
        return Server("--device=cuda:0", *flags, command=command, env=env)
    if device == "sanitized" or "EMULATOR_SANITIZE" in os.environ:
        runtimes = [
            subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
            for name in ("libasan.so", "libstdc++.so")
        ]
        env |= {
            "EMULATOR_SANITIZE": "1",
            "GRADWIRE_TEST_EXACT_MEMORY": "1",
            "ASAN_OPTIONS": "detect_leaks=0",
            "LD_PRELOAD": " ".join(runtimes),
        }
    return emulating("--device=cuda:0", *flags, command=command, env=EMULATOR_ENV | env)
