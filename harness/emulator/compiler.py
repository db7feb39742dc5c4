"""Puts g++ in NVRTC's place. The "cubin" is a shared library."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

RUNNER = Path(__file__).with_name("runner.h")
FLAGS = ["-std=c++17", "-O1", "-shared", "-fPIC", "-ffp-contract=off", "-fno-strict-aliasing", "-w"]
# Stack checks cannot follow a switch between fibers.
SANITIZER_FLAGS = [
    "-g1",
    "-fsanitize=address,alignment,signed-integer-overflow,shift,integer-divide-by-zero",
    "-fsanitize-undefined-trap-on-error",
    "--param=asan-stack=0",
]


def install(nvrtc, sanitize):
    flags = FLAGS + SANITIZER_FLAGS * sanitize

    def build(program, options):
        if not (source := program["source"]):
            return
        for name in re.findall(r"__global__ void (\w+)", source):
            source += f'\nextern "C" void* bind_{name}(void** a) {{ return bind({name}, a); }}'
        with tempfile.NamedTemporaryFile() as library:
            command = ["g++", *flags, "-include", RUNNER, "-x", "c++", "-", "-o", library.name]
            subprocess.run(
                command, input=source, text=True, check=True, env={"PATH": os.environ["PATH"]}
            )
            program["binary"] = Path(library.name).read_bytes()

    def banner(program):
        """The server's cache key holds it, so it stands for all that goes into a library."""
        version = subprocess.check_output(["g++", "--version"], env={"PATH": os.environ["PATH"]})
        return repr((version, flags, RUNNER.read_text(), Path(__file__).read_text())).encode()

    nvrtc.getVersion = lambda: (13, 0)
    nvrtc.getSupportedArchs = lambda: (75, 90)
    nvrtc.createProgram = lambda source, *_: {"source": source}
    nvrtc.compileProgram = build
    nvrtc.getCUBIN = lambda program: program["binary"]
    nvrtc.getPTX = banner
    nvrtc.getProgramLog = lambda program: ""
    nvrtc.destroyProgram = lambda program: None
