"""Everything that `Client` and `AsyncClient` do, in blocking form."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from gradwire._connection import pickles
from gradwire._connection.lease import MOST_HANDLES_IN_A_CALL, Lease
from gradwire._connection.profile import Profile
from gradwire._connection.results import Outline
from gradwire._connection.rpcs import Connection
from gradwire._connection.sequencer import Sequencer
from gradwire._connection.transport import Transport
from gradwire._graph.encoding import EncodedProgram, encode_program
from gradwire._graph.nodes import Expression, Kept, Resident
from gradwire._graph.origins import located
from gradwire._shared.call import Call, checked_timeout
from gradwire._shared.errors import (
    BusyError,
    GradwireError,
    InvalidArgumentError,
    NotFoundError,
    ResourceExhaustedError,
    StepError,
    UnavailableError,
    UnknownProgramError,
)
from gradwire._shared.structure import leaves, map_leaves
from gradwire._shared.tensors import Array, DType, Shape
from gradwire._shared.wire import field
from gradwire.v1.service_pb2 import GetInfoResponse, RunRequest

_Result = TypeVar("_Result")

_CHECK_NUMERICS = RunRequest(check_numerics=True).SerializeToString()
_PROFILE = RunRequest(profile=True).SerializeToString()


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
        self,
        connection: Connection,
        recipe: dict[str, Any],
        timeout: float | None,
        make_handle: Callable[..., Handle],
    ) -> None:
        """`recipe` is what a pickle holds of the connection."""
        self.recipe = recipe
        self._timeout = checked_timeout(timeout)
        self._make_handle = make_handle
        self._transport = Transport(connection)
        self._sequencer = Sequencer()
        self.connection = connection
        self.lease = Lease(connection)
        # Those whose blocks are open.
        self.profiles: list[Profile] = []

    def __getstate__(self) -> dict[str, Any]:
        recipe = pickles.stored(self.recipe, self.connection)
        return {"recipe": recipe, "timeout": self._timeout, "make_handle": self._make_handle}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Session.__init__(self, pickles.connected(state["recipe"]), **state)

    def call(self, timeout: float | None, *, cancellable: bool = False) -> Call:
        # Before any lock is touched: after a fork, one may be held for ever.
        self.connection.require_usable()
        seconds = self._timeout if timeout is None else checked_timeout(timeout)
        return Call(seconds, cancellable=cancellable)

    def long_call(self, timeout: float | None, *, cancellable: bool = False) -> Call:
        """For work that grows with the variables, and so has no timeout unless it is given one."""
        self.connection.require_usable()
        return Call(checked_timeout(timeout), cancellable=cancellable, patience=self._timeout)

    def run(self, structure: Any, call: Call, check_numerics: bool = False) -> Any:
        return self.run_as(encode_program(leaves(structure)), structure, call, check_numerics)

    def run_as(
        self, program: EncodedProgram, structure: Any, call: Call, check_numerics: bool
    ) -> Any:
        arrays, _, handles = self.execute(program, call, check_numerics)
        fetched, kept = iter(arrays), iter(handles)

        def result(node: object) -> Any:
            if not isinstance(node, Expression):
                return None
            return next(kept if type(node) is Kept else fetched)

        return map_leaves(result, structure)

    def execute(
        self, program: EncodedProgram, call: Call, check_numerics: bool = False
    ) -> tuple[list[Array], Outline, list[Handle]]:
        profiles = self.profiles.copy()
        options = _CHECK_NUMERICS * bool(check_numerics) + _PROFILE * bool(profiles)
        handles: list[Handle] = []
        try:
            if program.uses_lease:
                arrays, outline, handles = self._run_under_lease(program, options, call)
            else:
                arrays, outline = self._run_stateless(program, options, call)
        except StepError as error:
            # A lone op's name says enough.
            blamed = (
                program.steps[error.step or 0 :] if len(program.steps) > 1 or check_numerics else []
            )
            origin = blamed[0].origin if blamed else None
            # The origin tells more than the label that was made of it.
            message = str(error).removesuffix(origin.ending if origin else "")
            raise InvalidArgumentError(located(message, origin)) from None
        if outline.profile is not None:
            for profile in profiles:
                profile._record(program.steps, outline.profile, call.started, time.monotonic())
        return arrays, outline, handles

    def ask(self, rpc: str, request: Any, call: Call) -> bytes:
        """A unary RPC about state, which goes to the server that has the client's lease."""
        encoded, unary = request.SerializeToString(), self.connection.unary
        return self.retrying(call, unary, rpc, encoded, call, self.lease.name)

    def ask_once(self, rpc: str, request: Any, call: Call) -> None:
        """Like `ask`, for a request with a `sequence`."""
        encoded, unary = request.SerializeToString(), self.connection.unary
        with self._sequencer.numbered(request.SEQUENCE_FIELD_NUMBER) as sequence:
            self.retrying(call, lambda: unary(rpc, encoded + sequence(), call, self.lease.name))

    def free(self, tensor: Handle, call: Call) -> None:
        tensor._freed = True
        self.lease.drop(tensor._handle)
        self.retrying(call, self.lease.free, [tensor._handle], call)

    def can_free(self, tensor: Handle) -> bool:
        return not tensor._freed and self.connection.usable

    def info(self, call: Call) -> GetInfoResponse:
        reply = self.retrying(call, self.connection.unary, "GetInfo", b"", call)
        return GetInfoResponse.FromString(reply)

    def release_buffers(self) -> None:
        """Those kept for later calls, which are as large as the largest so far."""
        self._transport.close()

    def close(self) -> None:
        self.lease.close()
        self.connection.close()
        self._transport.close()

    def _run_stateless(
        self, program: EncodedProgram, options: bytes, call: Call
    ) -> tuple[list[Array], Outline]:
        dropped = self.lease.dropped()
        try:
            return self._deliver(program, options, call, None)
        except ResourceExhaustedError as error:
            if not dropped or isinstance(error, BusyError):
                raise
        # The call may have overtaken the freeing of what stood in its way.
        with contextlib.suppress(GradwireError):
            self.lease.free(dropped, call)
        return self._deliver(program, options, call, None)

    def _deliver(
        self, program: EncodedProgram, fields: bytes, call: Call, lease: str | None
    ) -> tuple[list[Array], Outline]:
        def attempt(more: bytes) -> tuple[list[Array], Outline]:
            try:
                return self._transport.run(program, fields + more, call, lease)
            except UnknownProgramError:
                # Protobuf merges the two, so the fields after the program's name stay.
                whole = replace(program, encoded=program.whole + program.encoded)
            return self._transport.run(whole, fields + more, call, lease)

        if not program.may_update:
            return self.retrying(call, attempt, b"")
        with self._sequencer.numbered(RunRequest.SEQUENCE_FIELD_NUMBER, program.epoch) as sequence:
            return self.retrying(call, lambda: attempt(sequence()))

    def _run_under_lease(
        self, program: EncodedProgram, options: bytes, call: Call
    ) -> tuple[list[Array], Outline, list[Handle]]:
        for argument in (*program.arguments, *program.named):
            if isinstance(argument, Handle) and (argument._freed or argument._session is not self):
                fate = "was freed" if argument._freed else "belongs to another client"
                raise NotFoundError(f"{argument!r} {fate}")
        lease, dropped = self.lease, self.lease.dropped()
        if len(dropped) > MOST_HANDLES_IN_A_CALL:
            self.retrying(call, lease.free, dropped, call)
            dropped = []
        # The client names what it keeps, so that a retry replaces the first attempt's tensors.
        names = lease.new_handles(program.keep_count)
        try:
            fields = [field(RunRequest.KEEP_AS_FIELD_NUMBER, name.encode()) for name in names]
            fields += [field(RunRequest.FREE_FIELD_NUMBER, name.encode()) for name in dropped]
            arrays, outline = self._deliver(program, b"".join([*fields, options]), call, lease.name)
            lease.note_freed(dropped)
            if names:
                lease.note_kept(outline.lease_seconds)
            kept = zip(names, outline.kept, strict=True)
            return (
                arrays,
                outline,
                [self._make_handle(self, name, *described) for name, described in kept],
            )
        except BaseException:
            for name in names:
                lease.drop(name)
            raise

    def retrying(self, call: Call, function: Callable[..., _Result], *arguments: Any) -> _Result:
        while True:
            try:
                return function(*arguments)
            except (BusyError, UnavailableError) as error:
                if not call.back_off(error, self.connection.has_answered):
                    raise
