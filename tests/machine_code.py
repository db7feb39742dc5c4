"""Keeps the machine code of generated kernels from one test server to the next.

Each server still writes every kernel's IR, which is the key. Only LLVM's work on it is saved.
"""

import hashlib
import platform
from functools import cache
from importlib.metadata import version
from pathlib import Path

from llvmlite import binding

from gradwire._shared.atomic_files import replacing
from gradwire_server.cpu import native

_FOLDER = Path(__file__).parent.parent / "build" / "test-cache" / "machine-code"


@cache
def keep_on_disk():
    machine = platform.machine(), binding.get_host_cpu_name(), native.features()
    compiler = repr([*machine, version("llvmlite"), Path(native.__file__).read_text()])
    create_engine = binding.create_mcjit_compiler

    def create_caching_engine(module, *arguments, **options):
        path = _FOLDER / hashlib.sha256(compiler.encode() + module.as_bitcode()).hexdigest()

        def store(_, code):
            _FOLDER.mkdir(parents=True, exist_ok=True)
            with replacing(path) as (file,):
                file.write(code)

        engine = create_engine(module, *arguments, **options)
        engine.set_object_cache(store, lambda _: path.read_bytes() if path.exists() else None)
        return engine

    binding.create_mcjit_compiler = create_caching_engine
