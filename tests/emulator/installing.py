"""Puts the emulated device under CuPy. Settings come from the environment:

EMULATOR_SANITIZE   AddressSanitizer, threads in reverse order, and images in tiny tiles
EMULATOR_CONTROL    a folder: `seen` there counts what the device was asked, a status in `fault` is
                    raised, and waits last for as long as `hang` exists
EMULATOR_STUCK_SECONDS  how long a wait lasts before the device counts as stuck
EMULATOR_DRIVER, EMULATOR_CAPABILITY  like 13000 and 90
EMULATOR_MEMORY     the bytes that the device really has
"""

import json
import os
import time
from pathlib import Path

from tests.emulator import compiler, cublas
from tests.emulator.device import Device

OUT_OF_MEMORY = 2


def install():
    sanitize = "EMULATOR_SANITIZE" in os.environ
    device = Device(in_reverse=sanitize)
    device.install()

    import cupy

    compiler.install(cupy.cuda.nvrtc, sanitize)
    cublas.install(device)
    if sanitize:
        from gradwire_server.ops import images
        from gradwire_server.ops.windows import cuda_unfolded

        images.CONVERTED_ELEMENTS = cuda_unfolded._TILE_ELEMENTS = 256
    if "EMULATOR_MEMORY" in os.environ:
        limit_memory(int(os.environ["EMULATOR_MEMORY"]), device, cupy.cuda.runtime)
    if "EMULATOR_CONTROL" in os.environ:
        obey(Path(os.environ["EMULATOR_CONTROL"]), device, cupy.cuda.runtime)
    if "EMULATOR_STUCK_SECONDS" in os.environ:
        from gradwire_server.cuda import backend as cuda

        cuda._STUCK_SECONDS = float(os.environ["EMULATOR_STUCK_SECONDS"])


def limit_memory(most_bytes, device, runtime):
    def malloc(size):
        if sum(device.allocated.values()) + size > most_bytes:
            raise runtime.CUDARuntimeError(OUT_OF_MEMORY)
        return device.device_alloc(size)

    runtime.malloc = malloc


def obey(control, device, runtime):
    from gradwire_server.cuda.staging import Staging

    wait = Staging._wait

    class Event:
        def __init__(self, event):
            self.event = event

        def synchronize(self):
            self.event.synchronize()
            with device.lock:
                (control / "partial").write_text(json.dumps(device.seen))
                (control / "partial").replace(control / "seen")
            while (control / "hang").exists():
                time.sleep(0.02)
            if (control / "fault").exists():
                raise runtime.CUDARuntimeError(int((control / "fault").read_text()))

    Staging._wait = lambda staging, event: wait(staging, Event(event))
