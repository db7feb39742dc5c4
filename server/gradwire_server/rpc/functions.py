"""Published functions. Their constants are resident tensors, under a lease that never ends."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gradwire._shared.declarations.spec import MAX_RANK, Spec, require
from gradwire._shared.errors import (
    BusyError,
    InvalidArgumentError,
    NotFoundError,
    ResourceExhaustedError,
)
from gradwire._shared.tensors import DTYPES
from gradwire._shared.wire import LARGEST_DEFAULT, all_inputs
from gradwire.v1.state_pb2 import FunctionInfo, Parameter, Publication
from gradwire_server.codec.arguments import read_argument
from gradwire_server.codec.programs import ParsedProgram, refuse_unknown_fields
from gradwire_server.compiler.program import Argument
from gradwire_server.runtime.engine import Engine
from gradwire_server.scheduling.budget import Reservation
from gradwire_server.scheduling.limits import Limits, format_size
from gradwire_server.state.groups import Group, require_name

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
        by_name, inputs = dict(zip(names, given, strict=True)), all_inputs(self.info)
        needed = [x.name for x in self.info.inputs]
        optional = [x.name for x in self.info.optional_inputs]
        if len(by_name) != len(names) or by_name.keys() - optional != set(needed):
            raise InvalidArgumentError(
                f"{self.info.name!r}: the inputs are {list(names)!r:.200}, expected {needed}"
                + (f" and any of {optional}" if optional else "")
            )
        for turn, argument in enumerate(given):
            argument.turn = turn
        ordered = []
        for input in inputs:
            label = f"{self.info.name!r}: the input {input.name!r}"
            argument = by_name.get(input.name) or read_argument(input.default_value, label)
            if argument.handle is None:
                _fit(label, argument, input)
            # The job reports one that is gone, unless the call is a retry of one that took effect.
            elif (spec := held(argument.handle)) is not None:
                _require_like(label, spec, input, [input.rank])
            ordered.append(argument)
        return ordered + [Argument(None, handle=x, lease=self.lease) for x in self.handles]


def _fit(label: str, argument: Argument, input: Parameter) -> None:
    """Gives values the last axis that they may lack."""
    spec, rank = argument.spec, input.rank
    assert spec is not None
    _require_like(label, spec, input, [rank, rank - 1] if input.may_lack_last_axis else [rank])
    if spec.rank < rank:
        argument.spec = Spec(spec.dtype, (*spec.shape, 1))
        if argument.values is not None and argument.values.size == spec.size:
            argument.values = argument.values.reshape(argument.spec.dims)


def _require_like(label: str, spec: Spec, input: Parameter, ranks: list[int]) -> None:
    if spec.dtype != DTYPES[input.dtype] or spec.rank not in ranks:
        raise InvalidArgumentError(
            f"{label} is {spec.dtype.name}{list(spec.shape)}, expected values of "
            f"{DTYPES[input.dtype].name} and rank {' or '.join(map(str, ranks))}"
        )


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
        if input.HasField("default_value"):
            _require_default(f"{label}'s default_value", input)
    source = message.source
    is_short = len(source) <= _LONGEST_SOURCE and source.isprintable()
    require(is_short, "publish: source", source, f"up to {_LONGEST_SOURCE} printable characters")
    outputs = [Parameter(name=name) for name in message.outputs]
    info = FunctionInfo(name=message.name, outputs=outputs, source=source)
    for input in message.inputs:
        (info.optional_inputs if input.HasField("default_value") else info.inputs).append(input)
    names = [x.name for x in message.inputs]
    is_ordered = names == [x.name for x in all_inputs(info)]
    require(is_ordered, "publish: inputs", names, "those with a default_value last")
    return info


def _require_default(label: str, input: Parameter) -> None:
    if (spec := read_argument(input.default_value, label).spec) is None:
        raise InvalidArgumentError(f"{label} is resident, expected values")
    _require_like(label, spec, input, [input.rank])
    require(spec.nbytes <= LARGEST_DEFAULT, f"{label}'s size", spec.nbytes, "at most 1024 bytes")
    # The message is kept as it came, with any fields that mean nothing here.
    size = input.default_value.ByteSize()
    require(size <= 16 * LARGEST_DEFAULT, f"{label}'s encoded size", size, "at most 16 KiB")
