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

from harness.emulator.captures import CAPTURED_EVENT, INVALID_VALUE, ISOLATION, Captures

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
NOT_READY = 600


class Device:
    def __init__(self, in_reverse):
        self.in_reverse = in_reverse
        self.capability = int(os.environ.get("EMULATOR_CAPABILITY", 90))
        # Kernels and graphs then do nothing, which leaves the host's share of the time.
        self.is_idle = False
        self.captures, self.launching = Captures(self), threading.local()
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
            "launches",
            "copies",
            "captures",
            "live graphs",
            "graph launches",
            "graph nodes",
            "products of 16 bits",
            "calls of cuSOLVER",
        )
        self.seen = dict.fromkeys(kinds, 0)

    def enqueue(self, stream, work):
        if capture := self.captures.active.get(stream):
            capture.nodes.append(work)
            return
        with self.lock:
            self.queues[stream].append(work)

    def start_kernel(self, stream, work):
        is_captured = stream in self.captures.active
        self.seen["launches"] += not is_captured
        if is_captured or not self.is_idle:
            self.enqueue(stream, work)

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
        self.captures.require_safe()
        self.seen["main thread's mallocs"] += threading.current_thread() is threading.main_thread()
        address = self.malloc(size)
        self.allocated[address] = size
        return address

    def free(self, address):
        self.captures.require_safe()
        del self.allocated[address]
        libc.free(address)

    def new_event(self, flags):
        event = next(self.handles)
        if flags & BLOCKING_SYNC:
            self.blocking.add(event)
        return event

    def record_event(self, event, stream):
        self.events[event] = None if stream in self.captures.active else self.position(stream)

    def position_of(self, event):
        self.captures.require_safe()
        if (position := self.events.get(event, (0, 0))) is None:
            raise runtime.CUDARuntimeError(CAPTURED_EVENT)
        return position

    def query_event(self, event):
        stream, position = self.position_of(event)
        # With the lock, since a stream counts a piece of work as it starts it.
        with self.lock:
            return 0 if self.finished[stream] >= position else NOT_READY

    def wait_for_stream(self, stream):
        self.captures.require_outside(stream)
        self.captures.require_safe()
        self.wait_for(self.position(stream), False)

    def wait_for(self, position, blocks):
        self.seen["waits"] += 1
        self.seen["spinning waits"] += not blocks
        self.run_to(*position)

    def host_alloc(self, size, flags):
        self.captures.require_safe()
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
        self.seen["copies"] += 1
        if pageable:
            self.captures.require_outside(stream)
        # As in CUDA, a pageable source is read before the call returns.
        data = ctypes.string_at(source, size) if pageable and kind == HOST_TO_DEVICE else source
        self.enqueue(stream, lambda: ctypes.memmove(target, data, size))

    def memset(self, address, byte, size, stream):
        # A capture checks the address at once.
        if stream in self.captures.active and not any(
            start <= address and address + size <= start + length
            for start, length in list(self.allocated.items())
        ):
            self.captures.require_outside(stream, INVALID_VALUE)
        self.start_kernel(stream, lambda: ctypes.memset(address, byte, size))

    def wait_event(self, stream, event, *_):
        self.captures.require_outside(stream, ISOLATION)
        position = self.events[event]
        self.enqueue(stream, lambda: self.run_to(*position))

    def load_module(self, binary):
        descriptor = libc.memfd_create(b"module", 0)
        os.write(descriptor, binary)
        self.modules[descriptor] = ctypes.CDLL(f"/proc/self/fd/{descriptor}")
        return descriptor

    def unload_module(self, module):
        """Like freeing, it waits for the device."""
        if not self.captures.forbid_unsafe_call():
            for stream in list(self.queues):
                self.run_to(*self.position(stream))
        del self.modules[module]

    def get_function(self, module, name):
        library, handle = self.modules[module], next(self.handles)
        bind = getattr(library, f"bind_{name}")
        bind.restype = c_void_p
        self.functions[handle] = module, library, bind
        return handle

    def launch(self, function, blocks, gy, gz, threads, by, bz, shared, stream, arguments, extra):
        module, library, bind = self.functions[function]
        if self.is_idle and stream not in self.captures.active:
            self.start_kernel(stream, None)
            return
        # As CUDA does, it copies the arguments now.
        sizes = [argument.nbytes for argument in self.launching.arguments]
        addresses = (c_void_p * len(sizes)).from_address(arguments)
        values = list(map(ctypes.string_at, addresses, sizes))

        def work():
            assert module in self.modules, "the kernel's module has been unloaded"
            bound = c_void_p(bind((ctypes.c_char_p * len(values))(*values)))
            library.run_launch(bound, blocks, threads, self.in_reverse)

        self.start_kernel(stream, work)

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
        major, minor = divmod(self.capability, 10)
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
            "memsetAsync": self.memset,
            "streamCreateWithFlags": lambda flags: next(self.handles),
            "streamCreateWithPriority": lambda flags, priority: next(self.handles),
            "streamDestroy": nothing,
            "streamSynchronize": self.wait_for_stream,
            "streamWaitEvent": self.wait_event,
            "eventCreateWithFlags": self.new_event,
            "eventRecord": self.record_event,
            "eventQuery": self.query_event,
            "eventSynchronize": lambda event: self.wait_for(
                self.position_of(event), event in self.blocking
            ),
            "eventDestroy": lambda event: self.events.pop(event, None) and None,
            **self.captures.functions(),
        }.items():
            self.replace(runtime, name, function)
        for name, function in {
            "moduleLoadData": self.load_module,
            "moduleGetFunction": self.get_function,
            "moduleUnload": self.unload_module,
            "launchKernel": self.launch,
        }.items():
            self.replace(driver, name, function)
