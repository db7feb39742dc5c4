"""Everything that `Client` and `AsyncClient` do, in blocking form."""

import contextlib
from collections.abc import Callable
from typing import Any

from gradwire._call import Call, checked_timeout
from gradwire._connection import Connection
from gradwire._errors import (
    BusyError,
    GradwireError,
    NotFoundError,
    ResourceExhaustedError,
    UnavailableError,
)
from gradwire._graph import Kept, Resident
from gradwire._lease import MOST_HANDLES_IN_A_CALL, Lease
from gradwire._program import Program, compile_program
from gradwire._structure import leaves, map_leaves
from gradwire._tensors import Array, DType, Shape
from gradwire._transport import Transport
from gradwire._wire import field
from gradwire.v1.service_pb2 import GetInfoResponse, RunRequest


class Handle(Resident):
    """A resident tensor that is freed when it is garbage-collected."""

    __slots__ = ("__weakref__", "_freed", "_session")

    def __init__(self, session: "Session", handle: str, dtype: DType, shape: Shape) -> None:
        super().__init__(handle, dtype, shape)
        self._session = session
        self._freed = False

    def __repr__(self) -> str:
        state = ", freed" if self._freed else ""
        return f"<gradwire.{type(self).__name__} {self.dtype.name}{list(self.shape)}{state}>"

    def __del__(self) -> None:
        self._session.lease.drop(self._handle)

    # A second object for one handle would free it under the first.
    def __copy__(self) -> "Handle":
        return self

    def __deepcopy__(self, memo: object) -> "Handle":
        return self

    def __reduce__(self) -> str:
        raise TypeError(f"{self!r} belongs to its client and cannot be pickled; save its .numpy()")


class Session:
    def __init__(
        self, connection: Connection, timeout: float | None, make_handle: Callable[..., Handle]
    ) -> None:
        self._timeout = checked_timeout(timeout)
        self._make_handle = make_handle
        self._transport = Transport(connection)
        self.connection = connection
        self.lease = Lease(connection)

    def call(self, timeout: float | None, *, cancellable: bool = False) -> Call:
        # Before any lock is touched: after a fork, one may be held for ever.
        self.connection.require_usable()
        seconds = self._timeout if timeout is None else checked_timeout(timeout)
        return Call(seconds, cancellable=cancellable)

    def run(self, structure: Any, call: Call) -> Any:
        roots = leaves(structure)
        program = compile_program(roots)
        if program.uses_lease:
            arrays, handles = self._run_under_lease(program, call)
            fetched, kept = iter(arrays), iter(handles)
            return map_leaves(lambda x: next(kept if isinstance(x, Kept) else fetched), structure)
        fetched = iter(self._run_stateless(program, call))
        return map_leaves(lambda _: next(fetched), structure)

    def free(self, tensor: Handle, call: Call) -> None:
        tensor._freed = True
        self.lease.drop(tensor._handle)
        self._retrying(call, self.lease.free, [tensor._handle], call)

    def can_free(self, tensor: Handle) -> bool:
        return not tensor._freed and self.connection.usable

    def info(self, call: Call) -> GetInfoResponse:
        return GetInfoResponse.FromString(self.connection.unary("GetInfo", b"", call))

    def close(self) -> None:
        self.lease.close()
        self.connection.close()
        self._transport.close()

    def _run_stateless(self, program: Program, call: Call) -> list[Array]:
        dropped, attempt = self.lease.dropped(), (self._transport.run, program, b"", call, None)
        try:
            arrays: list[Array] = self._retrying(call, *attempt)[0]
        except ResourceExhaustedError as error:
            if not dropped or isinstance(error, BusyError):
                raise
            # The call may have overtaken the freeing of what stood in its way.
            with contextlib.suppress(GradwireError):
                self.lease.free(dropped, call)
            arrays = self._retrying(call, *attempt)[0]
        return arrays

    def _run_under_lease(self, program: Program, call: Call) -> tuple[list[Array], list[Handle]]:
        for argument in program.arguments:
            if isinstance(argument, Handle) and (argument._freed or argument._session is not self):
                fate = "was freed" if argument._freed else "belongs to another client"
                raise NotFoundError(f"{argument!r} {fate}")
        lease, dropped = self.lease, self.lease.dropped()
        if len(dropped) > MOST_HANDLES_IN_A_CALL:
            self._retrying(call, lease.free, dropped, call)
            dropped = []
        # The client names what it keeps, so that a retry replaces the first attempt's tensors.
        names = lease.new_handles(program.keep_count)
        try:
            fields = [field(RunRequest.KEEP_AS_FIELD_NUMBER, name.encode()) for name in names]
            fields += [field(RunRequest.FREE_FIELD_NUMBER, name.encode()) for name in dropped]
            arrays, outline = self._retrying(
                call, self._transport.run, program, b"".join(fields), call, lease.name
            )
            lease.note_freed(dropped)
            if names:
                lease.note_kept(outline.lease_seconds)
            kept = zip(names, outline.kept, strict=True)
            return arrays, [self._make_handle(self, name, *described) for name, described in kept]
        except BaseException:
            for name in names:
                lease.drop(name)
            raise

    def _retrying(self, call: Call, function: Callable[..., Any], *arguments: Any) -> Any:
        while True:
            try:
                return function(*arguments)
            except (BusyError, UnavailableError) as error:
                if not call.back_off(error, self.connection.has_answered):
                    raise
