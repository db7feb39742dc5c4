"""What the engine asks of a device, and what a kernel may ask of the engine."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeAlias

from gradwire._shared.tensors import Array, DType, Shape

# A contiguous numpy.ndarray or cupy.ndarray.
DeviceArray: TypeAlias = Any
# A tensor, and the offset and the length of some of its bytes.
Piece: TypeAlias = tuple[DeviceArray, int, int]

CHUNK_BYTES = 1 << 20
REPORT_SLOTS = 4


class StartupError(Exception):
    """The server cannot start. The message is one sentence for the operator."""


class Workspace(Protocol):
    """A kernel's source of threads, and of all memory that grows with its tensors.

    Any request for memory may end the kernel early, to be run again once there is room.
    """

    # "cpu" or "cuda".
    kind: str
    workers: int

    def result(self, index: int = 0) -> DeviceArray:
        """Uninitialised memory for an output whose shape the op's rule has given."""

    def output(self, shape: Shape, dtype: DType, index: int = 0) -> DeviceArray:
        """Uninitialised memory for an output whose shape only the kernel knows."""

    def changeable(self, input: DeviceArray, index: int) -> DeviceArray:
        """An output that starts as `input`: a copy, or the variable itself. See `commit`."""

    def commit(self, change: Callable[[], None]) -> None:
        """Runs the one function that writes to those, once nothing else in the program can fail.

        It must neither fail nor ask for memory.
        """

    def scratch(self, shape: Shape, dtype: DType) -> DeviceArray:
        """Uninitialised memory that lasts until the kernel returns."""

    def scratch_scope(self) -> AbstractContextManager[None]:
        """A block whose scratch goes with it. A kernel must hold none of it afterwards."""

    def stays(self, array: DeviceArray) -> bool:
        """Whether these launches will run for many turns of a loop, and it is the same in all."""

    def once(self) -> AbstractContextManager[None]:
        """A block whose launches run only before the first such turn, and whose scratch lasts."""

    def charge(self, size: int) -> None:
        """Accounts for bytes that the kernel is about to allocate by itself."""

    def upload(self, values: Array) -> DeviceArray:
        """Scratch memory that holds these host values."""

    def read(self, array: DeviceArray) -> Array:
        """The values of a small tensor, on the host. On a GPU this waits for the stream."""

    def report(self, explain: Callable[[list[int]], None], *held: DeviceArray) -> DeviceArray:
        """On a GPU: REPORT_SLOTS int64s of -1 for kernels to change, without the host waiting.

        `explain` gets them at the next wait, and raises if they show a fault. It may read `held`.
        """

    def wait(self) -> None:
        """Waits for the kernels so far, and hears their reports."""

    def table(self, name: str) -> Any:
        """A keyed table that the call has locked. See runtime/table_changes.py."""

    def parallel(self, count: int, run_slice: Callable[[int], None]) -> None:
        """Runs slices 0 to count - 1 in any order, shared with idle workers."""

    def launch(self, size: int, step: int, kernel: Callable[..., Any], *arguments: Any) -> None:
        """Runs a shared kernel over range(size), cut anywhere. A `step` is worth a worker."""


class Backend(Protocol):
    # "cpu" or "cuda": the module of each op family that holds this device's kernels.
    kind: str
    description: str
    # If arrays are host memory, tiny calls skip the pool and shared memory needs no copy.
    on_host: bool
    default_workers: int
    memory_limit: int

    def enter_thread(self) -> None:
        """Prepares the calling thread to use the device."""

    def empty(self, shape: Shape, dtype: DType) -> DeviceArray: ...

    def begin_queueing(self) -> None:
        """Until `end_queueing`, memory that this thread lets go of may still be in use."""

    def end_queueing(self) -> None:
        """Waits for the calling thread's work."""

    def empty_in_queue(self, shape: Shape, dtype: DType) -> DeviceArray:
        """Memory that only this thread's queued work may touch, until `end_queueing`."""

    def arena(self, size: int) -> DeviceArray:
        """Bytes for all of a replay's intermediate tensors."""

    def make_room(self, in_use: int, granted: int) -> None:
        """Lets go of idle memory, now that `granted` more bytes have brought the budget here."""

    def fill(self, target: DeviceArray, values: Array) -> None:
        """Copies one or more host values in. The last one repeats. `values` may go at once."""

    def copy(self, source: DeviceArray, target: DeviceArray) -> None:
        """Between two tensors of one dtype and shape on the device."""

    def copy_out(self, source: DeviceArray, target: Array) -> None: ...

    def to_host(self, source: DeviceArray) -> Array: ...

    def write(self, target: DeviceArray, offset: int, data: memoryview) -> None:
        """Starts copying one chunk in. `data` may be reused at once."""

    def mark_writes(self) -> object:
        """A mark after the calling thread's writes, for `follow` on another thread."""

    def follow(self, mark: object) -> None:
        """Orders the calling thread's work after a mark."""

    def read(self, pieces: Sequence[Piece]) -> list[memoryview]:
        """The pieces' bytes, at most CHUNK_BYTES in all. They are valid until the next read."""

    def is_stuck(self) -> bool:
        """Whether the device has left a thread waiting for minutes. Any thread may ask."""

    def synchronize(self) -> None:
        """Waits for the calling thread's work, after which the memory it used may be reused."""
