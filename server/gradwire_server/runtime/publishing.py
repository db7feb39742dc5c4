"""Publishes a bundle. All that can fail comes first, and then it changes everything at once."""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

from gradwire._shared.declarations.optimizers import STATE_SUFFIXES
from gradwire._shared.declarations.spec import Spec, require, unknown
from gradwire._shared.errors import AbortedError, InvalidArgumentError, NotFoundError
from gradwire._shared.tensors import DTYPE_CODES, DTYPES, FLOATS
from gradwire._shared.wire import all_inputs
from gradwire.v1.state_pb2 import FunctionInfo
from gradwire_server.compiler.checks import is_readable, with_values
from gradwire_server.compiler.plan import make_plan
from gradwire_server.compiler.program import Program
from gradwire_server.device.interface import DeviceArray
from gradwire_server.runtime.engine import Engine
from gradwire_server.runtime.job import Job, Transfer
from gradwire_server.runtime.request import Request
from gradwire_server.runtime.table_changes import require_tables
from gradwire_server.scheduling.budget import Reservation
from gradwire_server.state.functions import PublishedFunction
from gradwire_server.state.locks import Claim
from gradwire_server.state.receipts import Receipt


class Publishing(Job):
    """Its program only takes the arguments in, which then become variables and constants."""

    def __init__(self, engine: Engine, request: Request, transfer: Transfer) -> None:
        assert request.bundle is not None
        self._bundle = bundle = request.bundle
        self._functions = engine.functions
        engine.groups.require_writer(request.caller, "publish functions")
        if bundle.variables:
            engine.groups.require_stateful()
        engine.groups.require_epoch(request.epochs)
        for function in bundle.functions:
            _require_publishable(function)
        slots = range(len(request.arguments))
        labels = [f"arguments[{slot}]" for slot in slots]
        request.program = Program(
            "publish", slots, labels, len(slots), [], [], [], len(slots), adopted=slots
        )
        super().__init__(engine, request, transfer)
        # The variables that are replaced or deleted, with their optimizers' state.
        lost = [*bundle.set_variables, *bundle.delete_variables]
        state = {name + suffix for name in lost for suffix in STATE_SUFFIXES}
        self._removed = state.difference(bundle.keep_variables).union(lost)

    async def find_earlier_attempt(self) -> Receipt | None:
        request_id = self.request.request_id
        return None if request_id is None else await self._group.receipts.find(request_id)

    async def commit(self) -> None:
        admission, group = self._admission, self._group
        assert self._execution is not None and admission is not None
        arrays = self._execution.tensors(self.program.argument_slots)
        specs = [Spec(array.dtype, array.shape) for array in arrays]
        await self._describe(specs)
        if (size := self._new_bytes(specs)) > admission.reservation.size:
            await admission.grow(size)

        def replace() -> None:
            growth = self._require_possible(specs)
            # Calls on other threads must not take this room meanwhile.
            group.take(*growth)
            try:
                self._remove_old()
                self._add_new(arrays, size, admission.reservation)
            finally:
                group.give_back(*growth)

        admission.hold_place()
        claim = Claim((), self._removed.union(self._bundle.keep_variables))
        await group.change_once(self.request.request_id, claim, replace, admission.wait)
        await super().commit()

    def _require_room(self) -> None:
        self._require_possible([self._plan.specs[slot] for slot in self.program.argument_slots])
        super()._require_room()

    def _require_possible(self, specs: list[Spec]) -> tuple[int, int]:
        """Gives the bytes and the number of variables that the group grows by."""
        bundle, group, old = self._bundle, self._group, self._old_functions()
        if bundle.if_function:
            found = self._functions.of(group.name).get(bundle.if_function)
            if (found.info.source if found else None) != bundle.if_source:
                raise AbortedError(
                    f"another publisher has just changed {bundle.if_function!r:.300}"
                )
        for name in bundle.variables:
            group.require_no_table(name)
        for name in bundle.keep_variables:
            group.variable(name)
        self._functions.require_room(group.name, len(bundle.functions) - len(old))
        constants = range(len(specs) - len(bundle.set_variables))
        self._engine.residents.require_room("", list(map(str, constants)))
        removed = [group.variables[name].spec for name in self._removed & group.variables.keys()]
        freed = sum(x.nbytes for x in removed) + sum(map(self._bytes_of, old))
        size, count = self._new_bytes(specs) - freed, len(bundle.set_variables) - len(removed)
        group.require_room(*(growth := (max(0, size), max(0, count))))
        return growth

    def _new_bytes(self, specs: list[Spec]) -> int:
        programs = [x.parsed.program.cached_bytes for x in self._bundle.functions]
        return sum(programs) + sum(spec.nbytes for spec in specs)

    def _bytes_of(self, function: PublishedFunction) -> int:
        residents, size = self._engine.residents, function.parsed.program.cached_bytes
        for handle in function.handles:
            resident = residents.pin(function.lease, handle, "")
            size += resident.array.nbytes
            residents.unpin(resident)
        return size

    def _old_functions(self) -> list[PublishedFunction]:
        bundle, held = self._bundle, self._functions.of(self._group.name)
        names = [*(x.info.name for x in bundle.functions), *bundle.delete_functions]
        return [held[name] for name in names if name in held]

    def _split(self, items: Sequence[Any]) -> tuple[dict[str, Any], list[list[Any]]]:
        """Splits one item for each argument into those of the variables and of each function."""
        rest, bundle = iter(items), self._bundle
        variables = dict(zip(bundle.set_variables, rest, strict=False))
        return variables, [list(itertools.islice(rest, x.constant_count)) for x in bundle.functions]

    async def _describe(self, specs: list[Spec]) -> None:
        """Checks each program against the variables as they will be."""
        new, constants = self._split(specs)
        variables = {k: x.spec for k, x in self._group.variables.items() if k not in self._removed}
        for function, own in zip(self._bundle.functions, constants, strict=True):
            require_tables(self._group, function.parsed.program)
            given = _argument_specs(function, own, variables | new)
            function.info = await self._engine.scheduler.offload(
                partial(_described, function, given), short=True
            )

    def _remove_old(self) -> None:
        for function in self._old_functions():
            function.is_outdated = bool(self._bundle.variables)
            self._functions.remove(self._group, function.info.name)
        for name in self._removed & self._group.variables.keys():
            self._engine.budget.free_resident(self._group.remove(name))

    def _add_new(self, arrays: list[DeviceArray], size: int, paid_by: Reservation) -> None:
        engine, group, bundle = self._engine, self._group, self._bundle
        variables, constants = self._split(arrays)
        group.take(size, len(variables), is_checked=False)
        for name, array in variables.items():
            group.add(name, array, False)
            engine.budget.make_resident(paid_by, array.nbytes)
        for name in *variables, *bundle.keep_variables:
            variable = group.variables[name]
            variable.trainable = name in bundle.trainable and variable.spec.dtype in FLOATS
        for function, own in zip(bundle.functions, constants, strict=True):
            if own:
                engine.residents.keep(function.lease, function.handles, own, paid_by, group)
            self._functions.install(group, function, paid_by)
        engine.groups.changes += 1


def _require_publishable(function: PublishedFunction) -> None:
    program, names = function.parsed.program, [x.name for x in function.info.outputs]
    expected = f"{len(program.fetch)} names: one for each entry of fetch"
    require(len(names) == len(program.fetch), "publish: outputs", names, expected)
    if program.keep or any(x.handle is not None for x in function.parsed.literals):
        raise InvalidArgumentError(
            "publish: the program keeps or names resident tensors, expected one that "
            "depends on no lease"
        )


def _argument_specs(
    function: PublishedFunction, constants: list[Spec], variables: dict[str, Spec]
) -> list[Spec]:
    specs = [Spec(DTYPES[x.dtype], unknown(x.rank)) for x in all_inputs(function.info)] + constants
    for literal in function.parsed.literals:
        spec, name = literal.spec, literal.variable
        if name is not None and (name in variables or literal.if_missing is None):
            if name not in variables:
                raise NotFoundError(
                    f"there is no variable {name!r:.300}: it was deleted, or never made"
                )
            spec = variables[name]
        assert spec is not None
        if literal.values is not None and is_readable(spec):
            spec = with_values(spec, literal.values)
        specs.append(spec)
    return specs


def _described(function: PublishedFunction, specs: list[Spec]) -> FunctionInfo:
    """Checks the program as far as ranks allow."""
    program, info = function.parsed.program, FunctionInfo()
    plan = make_plan(program, tuple((spec, True) for spec in specs))
    info.CopyFrom(function.info)
    info.updates = bool(program.assignments)
    for output, slot in zip(info.outputs, program.fetch, strict=True):
        if slot in plan.specs:
            output.dtype, output.rank = DTYPE_CODES[plan.specs[slot].dtype], plan.specs[slot].rank
    return info
