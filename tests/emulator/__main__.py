"""Settings come from the environment:

EMULATOR_SANITIZE   AddressSanitizer, a malloc for each tensor, and threads in reverse order
EMULATOR_CONTROL    a folder; `copied` there logs transfers, and a status in `fault` is raised
EMULATOR_MEMORY     the bytes that the device really has
"""

import os
import sys
from pathlib import Path

from tests.emulator import compiler
from tests.emulator.device import Device


def install():
    sanitize = "EMULATOR_SANITIZE" in os.environ
    device = Device(in_reverse=sanitize)
    device.install()

    import cupy

    compiler.install(cupy.cuda.nvrtc, sanitize)
    real_pool = cupy.cuda.MemoryPool

    class Pool:
        def __init__(self):
            self.pool = real_pool()

        def set_limit(self, size):
            self.pool.set_limit(min(size, int(os.environ.get("EMULATOR_MEMORY", size))))

        def malloc(self, size):
            if sanitize:
                return cupy.cuda.MemoryPointer(cupy.cuda.Memory(size), 0)
            return self.pool.malloc(size)

    cupy.cuda.MemoryPool = Pool
    if "EMULATOR_CONTROL" in os.environ:
        obey(Path(os.environ["EMULATOR_CONTROL"]), device, cupy.cuda.runtime)


def obey(control, device, runtime):
    synchronize = runtime.streamSynchronize

    def synchronize_or_fail(stream):
        synchronize(stream)
        (control / "copied").write_text(str(sum(device.copied.values())))
        if (control / "fault").exists():
            raise runtime.CUDARuntimeError(int((control / "fault").read_text()))

    runtime.streamSynchronize = synchronize_or_fail


if __name__ == "__main__":
    install()
    from gradwire_server.cli import main

    try:
        main()
    except SystemExit as stop:
        # CuPy's destructors would call back into an interpreter that is half gone.
        sys.stdout.flush()
        os._exit(stop.code or 0)
