"""Puts the emulated device under CuPy. Settings come from the environment:

EMULATOR_SANITIZE   AddressSanitizer, threads in reverse order, and images in tiny tiles
EMULATOR_CONTROL    a folder: `seen` there counts what the device was asked, a status in `fault` is
                    raised, and waits last for as long as `hang` exists
EMULATOR_STUCK_SECONDS  how long a wait lasts before the device counts as stuck
EMULATOR_DRIVER, EMULATOR_CAPABILITY  like 13000 and 90
EMULATOR_MEMORY     the bytes that the device really has
EMULATOR_GRAPH_WORK  the elements after which the host waits between two graphs
EMULATOR_SPOILED_CAPTURES  how many captures fail, before any succeeds

SIGUSR1 prints the counts, and makes kernels and graphs do nothing from then on.
"""

import json
import os
import signal
import sys
import time
from pathlib import Path

from harness.emulator import compiler, cublas
from harness.emulator.device import Device

OUT_OF_MEMORY = 2


def install():
    sanitize = "EMULATOR_SANITIZE" in os.environ
    device = Device(in_reverse=sanitize)
    device.install()

    import cupy

    compiler.install(cupy.cuda.nvrtc, sanitize)
    cublas.install(device)
    show_arguments(device, cupy.cuda)
    signal.signal(signal.SIGUSR1, lambda *_: go_idle(device))
    if "EMULATOR_SPOILED_CAPTURES" in os.environ:
        spoil_captures(int(os.environ["EMULATOR_SPOILED_CAPTURES"]), device, cupy.cuda.runtime)
    if sanitize:
        from gradwire_server.ops import images
        from gradwire_server.ops.windows import cuda_unfolded

        images.CONVERTED_ELEMENTS = cuda_unfolded._TILE_ELEMENTS = 256
    if "EMULATOR_MEMORY" in os.environ:
        limit_memory(int(os.environ["EMULATOR_MEMORY"]), device, cupy.cuda.runtime)
    if "EMULATOR_CONTROL" in os.environ:
        obey(Path(os.environ["EMULATOR_CONTROL"]), device, cupy.cuda.runtime)
    if "EMULATOR_GRAPH_WORK" in os.environ:
        from gradwire_server.runtime import capturing

        capturing._MOST_WORK = int(os.environ["EMULATOR_GRAPH_WORK"])
    if "EMULATOR_STUCK_SECONDS" in os.environ:
        from gradwire_server.cuda import backend as cuda

        cuda._STUCK_SECONDS = float(os.environ["EMULATOR_STUCK_SECONDS"])


def show_arguments(device, cuda):
    """CUDA knows the size of each argument from the kernel's binary, and g++'s does not tell."""

    class Module(cuda.Module):
        def get_function(self, name):
            function = super().get_function(name)

            def launch(grid, block, arguments):
                device.launching.arguments = arguments
                function(grid, block, arguments)

            return launch

    cuda.Module = Module


def go_idle(device):
    device.is_idle = True
    print("seen:", json.dumps(device.seen), file=sys.stderr, flush=True)


def spoil_captures(count, device, runtime):
    left, end = iter(range(count)), runtime.streamEndCapture

    def end_capture(stream):
        device.captures.active[stream].is_spoiled |= next(left, None) is not None
        return end(stream)

    runtime.streamEndCapture = end_capture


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
