"""The harness's devices, with an emulated GPU's server as a fork."""

import functools

from harness import devices
from harness.devices import EMULATOR, EMULATOR_ENV, NAMES, why_missing
from tests.servers import Server

__all__ = ["EMULATOR", "EMULATOR_ENV", "NAMES", "start", "why_missing"]

start = functools.partial(devices.start, emulating=Server)
