"""CUDA graphs: launches that are captured once, and then started together by one call."""

import contextlib
import threading
from collections import OrderedDict
from collections.abc import Iterator
from typing import Protocol

import cupy
from cupy.cuda import runtime

from gradwire_server.cuda.errors import CUDA_ERRORS, translated
from gradwire_server.cuda.thread import THREAD, on_this_thread

# Graphs take memory in the driver and in Python, about in proportion to their steps.
_MOST_IDLE_STEPS = 1 << 16
_MOST_IDLE_PLANS = 64


class _Streams(threading.local):
    # Not the thread's usual one, on which other threads may record an event at any moment.
    capturing: cupy.cuda.Stream | None = None


_streams = _Streams()


class CudaGraph:
    """Any thread may launch it. It holds addresses, and keeps no memory alive."""

    def __init__(self) -> None:
        self._executable = 0
        # CuPy unloads a module with its last kernel, and CUDA would not keep it for the graph.
        self._kernels: set[object] = set()

    @contextlib.contextmanager
    def capturing(self) -> Iterator[None]:
        """The block's launches go into the graph, and do not run."""
        if THREAD.skips_launches:
            yield
            return
        own = cupy.cuda.get_current_stream()
        with translated():
            stream = _streams.capturing = _streams.capturing or cupy.cuda.Stream(non_blocking=True)
            # In this mode other threads may go on allocating and waiting.
            runtime.streamBeginCapture(stream.ptr, runtime.streamCaptureModeThreadLocal)
            try:
                stream.use()
                with on_this_thread(captured_kernels=self._kernels):
                    yield
            except BaseException:
                # Until its capture has ended, even a failed one, this thread may not allocate.
                with contextlib.suppress(*CUDA_ERRORS):
                    runtime.graphDestroy(runtime.streamEndCapture(stream.ptr))
                raise
            finally:
                own.use()
            graph = runtime.streamEndCapture(stream.ptr)
            try:
                self._executable = runtime.graphInstantiate(graph)
            finally:
                runtime.graphDestroy(graph)
            # So that a lack of memory shows now, and not at a launch.
            runtime.graphUpload(self._executable, own.ptr)

    def launch(self) -> None:
        with translated():
            runtime.graphLaunch(self._executable, cupy.cuda.get_current_stream().ptr)

    def destroy(self) -> None:
        """Not a finalizer, since one might run on a thread that is capturing."""
        executable, self._executable = self._executable, 0
        if executable:
            # A device that has failed says so to the next call that needs it.
            with contextlib.suppress(*CUDA_ERRORS):
                runtime.graphExecDestroy(executable)
        self._kernels.clear()


class Closable(Protocol):
    def close(self) -> None: ...


class IdleGraphs:
    """Captured plans that no call is using. Their memory is outside the budget, and gives way."""

    def __init__(self) -> None:
        # With their numbers of steps, the longest idle first.
        self._idle: OrderedDict[Closable, int] = OrderedDict()
        self._steps = 0
        self._lock = threading.Lock()

    def put(self, captured: Closable, steps: int) -> None:
        with self._lock:
            self._idle[captured] = steps
            self._steps += steps
        while len(self._idle) > _MOST_IDLE_PLANS or self._steps > max(_MOST_IDLE_STEPS, steps):
            self.close_oldest()

    def take(self, captured: Closable) -> bool:
        """False if another call has it, or if it has been closed."""
        with self._lock:
            steps = self._idle.pop(captured, None)
            self._steps -= steps or 0
        return steps is not None

    def close_oldest(self) -> bool:
        """False if there is none."""
        with self._lock:
            if not self._idle:
                return False
            captured, steps = self._idle.popitem(last=False)
            self._steps -= steps
        captured.close()
        return True
