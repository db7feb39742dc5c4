"""Published functions. Their constants are resident tensors, under a lease that never ends."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gradwire._base.errors import InvalidArgumentError, NotFoundError, ResourceExhaustedError
from gradwire._base.tensors import DTYPE_CODES, DTYPES
from gradwire._declarations.spec import MAX_RANK, Spec, require, unknown
from gradwire.v1.state_pb2 import FunctionInfo, Parameter, Publication
from gradwire_server.engine.budget import Reservation
from gradwire_server.engine.engine import Engine
from gradwire_server.engine.groups import Group, require_name
from gradwire_server.engine.job import Job, Request, Transfer
from gradwire_server.engine.limits import Limits, format_size
from gradwire_server.engine.plan import is_readable, make_plan, with_values
from gradwire_server.engine.program import Argument, Program
from gradwire_server.engine.transaction import Identity
from gradwire_server.rpc.programs import ParsedProgram, refuse_unknown_fields

_LONGEST_SOURCE = 256


@dataclass(frozen=True, eq=False)
class Function:
    info: FunctionInfo
    parsed: ParsedProgram
    lease: str
    constant_count: int

    @property
    def handles(self) -> list[str]:
        return list(map(str, range(self.constant_count)))

    def arguments(self, names: Sequence[str], given: Sequence[Argument]) -> list[Argument]:
        """In the program's order, with its constants."""
        by_name, inputs = dict(zip(names, given, strict=True)), self.info.inputs
        if len(names) != len(inputs) or any(x.name not in by_name for x in inputs):
            raise InvalidArgumentError(
                f"{self.info.name!r}: the inputs are {list(names)!r:.200}, "
                f"expected {[x.name for x in inputs]}"
            )
        ordered = []
        for input in inputs:
            argument, expected = by_name[input.name], (DTYPES[input.dtype], input.rank)
            spec = argument.spec
            if spec is None or (spec.dtype, spec.rank) != expected:
                came = "resident" if spec is None else f"{spec.dtype.name}{list(spec.shape)}"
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

    def require_room(self, group: str, name: str) -> None:
        most = self._engine.limits.max_functions
        if name not in self.of(group) and len(self.of(group)) >= most:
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
            engine.budget.make_resident(reservation, size)
        finally:
            engine.budget.shrink(reservation)
        if name in self.of(group.name):
            self.remove(group, name)
        engine.residents.begin_call(function.lease)
        self.of(group.name)[name] = function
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


class Publishing(Job):
    """Keeps its arguments as a new function's constants."""

    def __init__(
        self,
        engine: Engine,
        functions: Functions,
        function: Function,
        constants: list[Argument],
        identity: Identity,
    ) -> None:
        engine.groups.require_writer(identity.caller, "publish functions")
        engine.groups.require_epoch(identity.epochs)
        functions.require_room(identity.caller.group, function.info.name)
        program, slots = function.parsed.program, range(len(constants))
        names = [x.name for x in function.info.outputs]
        expected = f"{len(program.fetch)} names: one for each entry of fetch"
        require(len(names) == len(program.fetch), "publish: outputs", names, expected)
        if program.keep or any(x.handle is not None for x in function.parsed.literals):
            raise InvalidArgumentError(
                "publish: the program keeps or names resident tensors, expected one that "
                "depends on no lease"
            )
        labels = [f"arguments[{slot}]" for slot in slots]
        keeping = Program("publish", slots, labels, len(slots), [], [], slots, len(slots))
        request = Request(keeping, constants, function.lease, function.handles, None, identity)
        super().__init__(engine, request)
        self._functions, self._function = functions, function

    async def run(self, transfer: Transfer) -> None:
        engine, function = self._engine, self._function
        try:
            await super().run(transfer)
            specs = self._argument_specs()
            info = await engine.aside(lambda: _described(function, specs), short=True)
            self._functions.require_room(self._group.name, info.name)
            self._functions.add(self._group, replace(function, info=info))
        except BaseException:
            engine.residents.free(function.lease)
            raise
        self.kept = []

    def _argument_specs(self) -> list[Spec]:
        function = self._function
        specs = [Spec(DTYPES[x.dtype], unknown(x.rank)) for x in function.info.inputs] + self.kept
        for literal in function.parsed.literals:
            spec, name = literal.spec, literal.variable
            if name is not None and (name in self._group.variables or literal.if_missing is None):
                spec = self._group.variable(name).spec
            assert spec is not None
            if literal.values is not None and is_readable(spec):
                spec = with_values(spec, literal.values)
            specs.append(spec)
        return specs


def _described(function: Function, specs: list[Spec]) -> FunctionInfo:
    """Checks the program as far as ranks allow."""
    program, info = function.parsed.program, FunctionInfo()
    plan = make_plan(program, tuple((spec, True) for spec in specs))
    info.CopyFrom(function.info)
    info.updates = bool(program.assignments)
    for output, slot in zip(info.outputs, program.fetch, strict=True):
        if slot in plan.specs:
            output.dtype, output.rank = DTYPE_CODES[plan.specs[slot].dtype], plan.specs[slot].rank
    return info
