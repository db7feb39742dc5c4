"""Everything that `Client` and `AsyncClient` do, in blocking form."""

from collections.abc import Callable
from typing import Any

from gradwire._call import Call, checked_timeout
from gradwire._connection import Connection
from gradwire._errors import BusyError, InvalidArgumentError, NotFoundError, UnavailableError
from gradwire._graph import Kept, Resident
from gradwire._lease import Lease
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
        fetched = iter(self._retrying(call, self._transport.run, program, b"", call, None)[0])
        return map_leaves(lambda _: next(fetched), structure)

    def free(self, tensor: Handle, call: Call) -> None:
        tensor._freed = True
        self._retrying(call, self.lease.free, [tensor._handle], call)

    def can_free(self, tensor: Handle) -> bool:
        return not tensor._freed and self.connection.usable

    def info(self, call: Call) -> GetInfoResponse:
        return GetInfoResponse.FromString(self.connection.unary("GetInfo", b"", call))

    def close(self) -> None:
        self.lease.close()
        self.connection.close()
        self._transport.close()

    def _run_under_lease(self, program: Program, call: Call) -> tuple[list[Array], list[Handle]]:
        for argument in program.arguments:
            if isinstance(argument, Handle) and (argument._freed or argument._session is not self):
                fate = "was freed" if argument._freed else "belongs to another client"
                raise NotFoundError(f"{argument!r} {fate}")
        # The client names what it keeps, so that a retry replaces the first attempt's tensors.
        names = self.lease.new_handles(program.keep_count)
        dropped = self.lease.take_dropped()
        fields = [field(RunRequest.KEEP_AS_FIELD_NUMBER, name.encode()) for name in names]
        fields += [field(RunRequest.FREE_FIELD_NUMBER, name.encode()) for name in dropped]
        try:
            arrays, outline = self._retrying(
                call, self._transport.run, program, b"".join(fields), call, self.lease.name
            )
        except BaseException as error:
            refused = isinstance(error, (InvalidArgumentError, NotFoundError))
            self.lease.abandon(dropped if refused else dropped + names)
            raise
        self.lease.hold(names, outline.lease_seconds)
        kept = zip(names, outline.kept, strict=True)
        return arrays, [self._make_handle(self, name, *described) for name, described in kept]

    def _retrying(self, call: Call, function: Callable[..., Any], *arguments: Any) -> Any:
        while True:
            try:
                return function(*arguments)
            except (BusyError, UnavailableError) as error:
                if not call.back_off(error, self.connection.has_answered):
                    raise
