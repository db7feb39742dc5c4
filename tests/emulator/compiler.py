"""Puts g++ in NVRTC's place. The "cubin" is a shared library."""

import hashlib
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
        source = program["source"]
        for name in re.findall(r"__global__ void (\w+)", source):
            source += f'\nextern "C" void* bind_{name}(void** a) {{ return bind({name}, a); }}'
        with tempfile.NamedTemporaryFile() as library:
            command = ["g++", *flags, "-include", RUNNER, "-x", "c++", "-", "-o", library.name]
            subprocess.run(
                command, input=source, text=True, check=True, env={"PATH": os.environ["PATH"]}
            )
            program["binary"] = Path(library.name).read_bytes()

    # The version is part of the server's cache key.
    version = hashlib.sha256(repr((RUNNER.read_text(), flags)).encode()).hexdigest()
    nvrtc.getVersion = lambda: (13, version)
    nvrtc.getSupportedArchs = lambda: (75, 90)
    nvrtc.createProgram = lambda source, *_: {"source": source}
    nvrtc.compileProgram = build
    nvrtc.getCUBIN = lambda program: program["binary"]
    nvrtc.getProgramLog = lambda program: ""
    nvrtc.destroyProgram = lambda program: None
