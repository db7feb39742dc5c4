"""Published functions. Their constants are resident tensors, under a lease that never ends."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gradwire._base.errors import (
    BusyError,
    InvalidArgumentError,
    NotFoundError,
    ResourceExhaustedError,
)
from gradwire._base.tensors import DTYPES
from gradwire._declarations.spec import MAX_RANK, Spec, require
from gradwire.v1.state_pb2 import FunctionInfo, Parameter, Publication
from gradwire_server.engine.budget import Reservation
from gradwire_server.engine.engine import Engine
from gradwire_server.engine.groups import Group, require_name
from gradwire_server.engine.limits import Limits, format_size
from gradwire_server.engine.program import Argument
from gradwire_server.rpc.programs import ParsedProgram, refuse_unknown_fields

_LONGEST_SOURCE = 32 << 10


@dataclass(eq=False)
class Function:
    info: FunctionInfo
    parsed: ParsedProgram
    lease: str
    constant_count: int
    # Whether its variables may be another model's by now.
    is_outdated: bool = False

    def require_current(self) -> None:
        if self.is_outdated:
            raise BusyError(f"{self.info.name!r} was published again while the call waited")

    @property
    def handles(self) -> list[str]:
        return list(map(str, range(self.constant_count)))

    def arguments(
        self, names: Sequence[str], given: Sequence[Argument], held: Callable[[str], Spec | None]
    ) -> list[Argument]:
        """In the program's order, with its constants. `held` describes a resident tensor."""
        by_name, inputs = dict(zip(names, given, strict=True)), self.info.inputs
        if len(names) != len(inputs) or any(x.name not in by_name for x in inputs):
            raise InvalidArgumentError(
                f"{self.info.name!r}: the inputs are {list(names)!r:.200}, "
                f"expected {[x.name for x in inputs]}"
            )
        ordered = []
        for input in inputs:
            argument, expected = by_name[input.name], (DTYPES[input.dtype], input.rank)
            # The job reports one that is gone, unless the call is a retry of one that took effect.
            spec = argument.spec if argument.handle is None else held(argument.handle)
            if spec is not None and (spec.dtype, spec.rank) != expected:
                came = f"{spec.dtype.name}{list(spec.shape)}"
                raise InvalidArgumentError(
                    f"{self.info.name!r}: the input {input.name!r} is {came}, "
                    f"expected values of {expected[0].name} and rank {expected[1]}"
                )
            ordered.append(argument)
        return ordered + [Argument(None, handle=x, lease=self.lease) for x in self.handles]


class Functions:
    """Used on the event loop only."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.by_group: dict[str, dict[str, Function]] = {}

    def of(self, group: str) -> dict[str, Function]:
        return self.by_group.setdefault(group, {})

    def find(self, group: str, name: str) -> Function:
        if name not in self.of(group):
            raise NotFoundError(f"no function {name!r:.300} is published")
        return self.of(group)[name]

    def require_room(self, group: str, more: int) -> None:
        most = self._engine.limits.max_functions
        if more > 0 and len(self.of(group)) + more > most:
            raise ResourceExhaustedError(
                f"the limit of {most} published functions for each group is reached "
                "(--max-functions)"
            )

    def add(self, group: Group, function: Function, *, is_checked: bool = True) -> None:
        """Its constants are under its lease by now."""
        engine, name, size = self._engine, function.info.name, function.parsed.program.cached_bytes
        reservation = Reservation(name)
        if not engine.budget.try_grow(reservation, size):
            raise ResourceExhaustedError(
                f"the function's program takes {format_size(size)}, more than is free of "
                f"{format_size(engine.budget.limit)} (--memory-limit)"
            )
        try:
            group.take(size, is_checked=is_checked)
            self.install(group, function, reservation)
        finally:
            engine.budget.shrink(reservation)

    def install(self, group: Group, function: Function, paid_by: Reservation) -> None:
        """Its name is free, and the group's room for its program has been taken."""
        engine = self._engine
        engine.budget.make_resident(paid_by, function.parsed.program.cached_bytes)
        engine.residents.begin_call(function.lease)
        self.of(group.name)[function.info.name] = function
        engine.groups.changes += 1

    def remove(self, group: Group, name: str) -> None:
        function, engine = self.find(group.name, name), self._engine
        del self.of(group.name)[name]
        engine.residents.end_call(function.lease)
        engine.residents.free(function.lease)
        group.give_back(function.parsed.program.cached_bytes)
        engine.budget.free_resident(function.parsed.program.cached_bytes)
        engine.groups.changes += 1


def new_lease() -> str:
    """No caller can name it, since theirs hold a line break."""
    return secrets.token_hex(16)


def read_publication(message: Publication, limits: Limits) -> FunctionInfo:
    refuse_unknown_fields(message, "publish")
    require_name("publish: the name", message.name, limits)
    for kind, names in (("inputs", [x.name for x in message.inputs]), ("outputs", message.outputs)):
        for name in names:
            require_name(f"publish: one of the {kind}", name, limits)
        require(len(set(names)) == len(names), f"publish: {kind}", list(names), "distinct names")
    for input in message.inputs:
        label = f"publish: the input {input.name!r}"
        refuse_unknown_fields(input, label)
        require(input.dtype in DTYPES, f"{label}'s dtype", input.dtype, "one of gradwire's")
        require(input.rank <= MAX_RANK, f"{label}'s rank", input.rank, f"at most {MAX_RANK}")
    source = message.source
    is_short = len(source) <= _LONGEST_SOURCE and source.isprintable()
    require(is_short, "publish: source", source, f"up to {_LONGEST_SOURCE} printable characters")
    outputs = [Parameter(name=name) for name in message.outputs]
    return FunctionInfo(name=message.name, inputs=message.inputs, outputs=outputs, source=source)
