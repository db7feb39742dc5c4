"""Stream capture and graphs, with CUDA's rules on what may happen during a capture.

Whatever breaks a rule fails, and spoils the capture, which then fails at its end.
"""

import threading
from dataclasses import dataclass, field

from cupy_backends.cuda.api import runtime

INVALID_VALUE, ILLEGAL_STATE = 1, 401
UNSUPPORTED, INVALIDATED, ISOLATION, CAPTURED_EVENT, WRONG_THREAD = 900, 901, 905, 907, 908
GLOBAL, THREAD_LOCAL, RELAXED = 0, 1, 2


@dataclass
class Capture:
    mode: int
    thread: int = field(default_factory=threading.get_ident)
    nodes: list = field(default_factory=list)
    is_spoiled: bool = False


class Captures:
    def __init__(self, device):
        self.device = device
        # By stream, and by handle.
        self.active, self.graphs, self.executables = {}, {}, {}

    def forbid_unsafe_call(self):
        """Whether this thread may not allocate, free or wait now."""
        own = threading.get_ident()
        forbidding = [
            capture
            for capture in list(self.active.values())
            if capture.mode == GLOBAL or (capture.mode == THREAD_LOCAL and capture.thread == own)
        ]
        for capture in forbidding:
            capture.is_spoiled = True
        return bool(forbidding)

    def require_safe(self):
        if self.forbid_unsafe_call():
            raise runtime.CUDARuntimeError(UNSUPPORTED)

    def require_outside(self, stream, status=UNSUPPORTED):
        if stream in self.active:
            self.active[stream].is_spoiled = True
            raise runtime.CUDARuntimeError(status)

    def begin(self, stream, mode):
        if stream == 0 or stream in self.active:
            raise runtime.CUDARuntimeError(ILLEGAL_STATE if stream else UNSUPPORTED)
        self.active[stream] = Capture(mode)

    def end(self, stream):
        if (capture := self.active.pop(stream, None)) is None:
            raise runtime.CUDARuntimeError(ILLEGAL_STATE)
        if capture.mode != RELAXED and capture.thread != threading.get_ident():
            raise runtime.CUDARuntimeError(WRONG_THREAD)
        if capture.is_spoiled:
            raise runtime.CUDARuntimeError(INVALIDATED)
        self.graphs[graph := next(self.device.handles)] = capture.nodes
        return graph

    def instantiate(self, graph):
        self.executables[executable := next(self.device.handles)] = self.graphs[graph]
        self.device.seen["captures"] += 1
        self.device.seen["live graphs"] = len(self.executables)
        return executable

    def destroy(self, executable):
        self.require_safe()
        del self.executables[executable]
        self.device.seen["live graphs"] = len(self.executables)

    def launch(self, executable, stream):
        self.require_outside(stream)
        if (nodes := self.executables.get(executable)) is None:
            raise runtime.CUDARuntimeError(INVALID_VALUE)
        self.device.seen["graph launches"] += 1
        self.device.seen["graph nodes"] += len(nodes)
        if not self.device.is_idle:
            self.device.enqueue(stream, lambda: [node() for node in nodes])

    def functions(self):
        return {
            "streamBeginCapture": self.begin,
            "streamEndCapture": self.end,
            "streamIsCapturing": lambda stream: int(stream in self.active),
            "graphInstantiate": self.instantiate,
            "graphUpload": lambda executable, stream: self.require_outside(stream),
            "graphLaunch": self.launch,
            "graphDestroy": lambda graph: self.graphs.pop(graph) and None,
            "graphExecDestroy": self.destroy,
        }
