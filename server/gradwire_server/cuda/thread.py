"""What each thread's launches depend on, besides its stream. It needs no CuPy."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from gradwire._shared.tensors import DType, Shape
from gradwire_server.device.interface import DeviceArray


class _Thread(threading.local):
    # Memory outside the budget, for a library's workspace.
    allocate: Callable[[Shape, DType], DeviceArray]
    allows_tf32 = False
    # Kernels' Python then runs only to show what memory it takes, and nothing reaches the device.
    skips_launches = False
    # During a capture: the kernels that it has launched.
    captured_kernels: set[object] | None = None
    # While a commit is captured: a flag on the device, which is not 0 if nothing may be written.
    veto: DeviceArray = None
    # Whether something has been launched that cannot read that flag.
    ignores_veto = False


THREAD = _Thread()


@contextmanager
def on_this_thread(**settings: Any) -> Iterator[None]:
    before = {name: getattr(THREAD, name) for name in settings}
    vars(THREAD).update(settings)
    try:
        yield
    finally:
        vars(THREAD).update(before)


def may_launch(*, obeys_veto: bool = False) -> bool:
    """Whatever puts a kernel's work on a stream asks this first."""
    if not obeys_veto:
        THREAD.ignores_veto = True
    return not THREAD.skips_launches
