"""Replaces the CUDA calls under CuPy, so that its arrays, pools and launches work on host memory.

A stream does nothing until something waits for it, so work that is not ordered reads garbage.
"""

import ctypes
import itertools
import os
import threading
from collections import defaultdict, deque
from ctypes import c_int, c_size_t, c_ssize_t, c_uint, c_void_p, py_object

from cupy_backends.cuda.api import driver, runtime

libc = ctypes.CDLL(None)
libc.memalign.restype = c_void_p
libc.memalign.argtypes = c_size_t, c_size_t
libc.free.argtypes = (c_void_p,)
new_capsule = ctypes.PYFUNCTYPE(py_object, c_void_p, c_void_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
capsule_name = ctypes.PYFUNCTYPE(c_void_p, py_object)(("PyCapsule_GetName", ctypes.pythonapi))

C_TYPES = {"int": c_int, "unsigned int": c_uint, "intptr_t": c_ssize_t, "size_t": c_size_t}
MEMORY_BYTES = 4 << 30
HOST_TO_DEVICE, DEVICE_TO_HOST = 1, 2
BLOCKING_SYNC = 1


class Device:
    def __init__(self, in_reverse):
        self.in_reverse = in_reverse
        self.lock = threading.RLock()
        self.handles = itertools.count(16)
        self.queues = defaultdict(deque)
        self.finished = defaultdict(int)
        self.events, self.modules, self.functions, self.pinned = {}, {}, {}, {}
        self.callbacks = []
        self.allocated, self.blocking = {}, set()
        kinds = (
            "copied",
            "pageable copies",
            "pinned",
            "spinning waits",
            "main thread's mallocs",
            "waits",
        )
        self.seen = dict.fromkeys(kinds, 0)

    def enqueue(self, stream, work):
        with self.lock:
            self.queues[stream].append(work)

    def position(self, stream):
        with self.lock:
            return stream, self.finished[stream] + len(self.queues[stream])

    def run_to(self, stream, position):
        with self.lock:
            while self.finished[stream] < position:
                self.finished[stream] += 1
                self.queues[stream].popleft()()

    def malloc(self, size):
        address = libc.memalign(256, size)
        ctypes.memset(address, 0xCB, size)
        return address

    def device_alloc(self, size):
        self.seen["main thread's mallocs"] += threading.current_thread() is threading.main_thread()
        address = self.malloc(size)
        self.allocated[address] = size
        return address

    def free(self, address):
        del self.allocated[address]
        libc.free(address)

    def new_event(self, flags):
        event = next(self.handles)
        if flags & BLOCKING_SYNC:
            self.blocking.add(event)
        return event

    def wait_for(self, position, blocks):
        self.seen["waits"] += 1
        self.seen["spinning waits"] += not blocks
        self.run_to(*position)

    def host_alloc(self, size, flags):
        self.seen["pinned"] += size
        address = self.malloc(size)
        self.pinned[address] = size
        return address

    def memcpy(self, target, source, size, kind, stream):
        host = {HOST_TO_DEVICE: source, DEVICE_TO_HOST: target}.get(kind)
        if host is not None:
            self.seen["copied"] += size
        pageable = host is not None and not any(
            start <= host and host + size <= start + length
            for start, length in list(self.pinned.items())
        )
        self.seen["pageable copies"] += pageable
        # As in CUDA, a pageable source is read before the call returns.
        data = ctypes.string_at(source, size) if pageable and kind == HOST_TO_DEVICE else source
        self.enqueue(stream, lambda: ctypes.memmove(target, data, size))

    def wait_event(self, stream, event, *_):
        position = self.events[event]
        self.enqueue(stream, lambda: self.run_to(*position))

    def load_module(self, binary):
        descriptor = libc.memfd_create(b"module", 0)
        os.write(descriptor, binary)
        self.modules[descriptor] = ctypes.CDLL(f"/proc/self/fd/{descriptor}")
        return descriptor

    def get_function(self, module, name):
        library, handle = self.modules[module], next(self.handles)
        bind = getattr(library, f"bind_{name}")
        bind.restype = c_void_p
        self.functions[handle] = library, bind
        return handle

    def launch(self, function, blocks, gy, gz, threads, by, bz, shared, stream, arguments, extra):
        library, bind = self.functions[function]
        bound = c_void_p(bind(c_void_p(arguments)))
        self.enqueue(stream, lambda: library.run_launch(bound, blocks, threads, self.in_reverse))

    def replace(self, module, name, function):
        """For Python callers, and for CuPy's Cython modules, which call through a capsule."""
        setattr(module, name, function)
        signature = capsule_name(module.__pyx_capi__[name])
        result, _, parameters = ctypes.string_at(signature).decode().rstrip(")").partition("(")
        declared = [] if parameters == "void" else parameters.split(", ")
        passed = next((i for i, text in enumerate(declared) if "__pyx_skip" in text), len(declared))
        types = [C_TYPES.get(text.strip(), py_object) for text in (result, *declared[:passed])]
        self.callbacks.append(ctypes.PYFUNCTYPE(*types)(function))
        address = ctypes.cast(self.callbacks[-1], c_void_p)
        # CuPy may call these while Python shuts down.
        ctypes.pythonapi.Py_IncRef(py_object(self.callbacks[-1]))
        module.__pyx_capi__[name] = new_capsule(address, signature, None)

    def install(self):
        """Must come before the rest of CuPy is imported."""
        major, minor = divmod(int(os.environ.get("EMULATOR_CAPABILITY", 90)), 10)
        properties = {"name": b"emulated", "major": major, "minor": minor}
        nothing = lambda *_: None  # noqa: E731
        for name, function in {
            "driverGetVersion": lambda: int(os.environ.get("EMULATOR_DRIVER", 13000)),
            "getDeviceCount": lambda: 1,
            "getDevice": lambda: 0,
            "getDeviceProperties": lambda index: properties,
            "setDevice": nothing,
            "_ensure_context": nothing,
            "memGetInfo": lambda: (MEMORY_BYTES, MEMORY_BYTES),
            "malloc": self.device_alloc,
            "free": self.free,
            "hostAlloc": self.host_alloc,
            "freeHost": nothing,
            "memcpyAsync": self.memcpy,
            "memsetAsync": lambda at, byte, size, stream: self.enqueue(
                stream, lambda: ctypes.memset(at, byte, size)
            ),
            "streamCreateWithFlags": lambda flags: next(self.handles),
            "streamCreateWithPriority": lambda flags, priority: next(self.handles),
            "streamDestroy": nothing,
            "streamIsCapturing": lambda stream: 0,
            "streamSynchronize": lambda stream: self.wait_for(self.position(stream), False),
            "streamWaitEvent": self.wait_event,
            "eventCreateWithFlags": self.new_event,
            "eventRecord": lambda event, stream: self.events.update({event: self.position(stream)}),
            "eventSynchronize": lambda event: self.wait_for(
                self.events.get(event, (0, 0)), event in self.blocking
            ),
            "eventDestroy": lambda event: self.events.pop(event, None) and None,
        }.items():
            self.replace(runtime, name, function)
        for name, function in {
            "moduleLoadData": self.load_module,
            "moduleGetFunction": self.get_function,
            "moduleUnload": nothing,
            "launchKernel": self.launch,
        }.items():
            self.replace(driver, name, function)
