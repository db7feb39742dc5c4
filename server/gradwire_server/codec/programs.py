"""Reads programs and per-op requests. An op's fields are named as in its declaration."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError, Message
from google.protobuf.unknown_fields import UnknownFieldSet

from gradwire._shared.declarations import OPS
from gradwire._shared.declarations.loops import MOST_NESTED_LOOPS
from gradwire._shared.declarations.op import Attr, Op
from gradwire._shared.declarations.spec import MAX_RANK, Spec, require
from gradwire._shared.errors import InvalidArgumentError, ResourceExhaustedError, StepError
from gradwire._shared.tensors import DTYPES, INT64
from gradwire.v1 import service_pb2
from gradwire.v1.state_pb2 import CreateVariableRequest, ReadVariableRequest, TableSettings
from gradwire.v1.tensor_pb2 import Tensor
from gradwire_server.codec.arguments import read_argument, read_variable
from gradwire_server.codec.labels import add_labels
from gradwire_server.compiler.bodies import Body, loop_op
from gradwire_server.compiler.passes.keyed_tables import open_tables
from gradwire_server.compiler.passes.master_copies import add_master_copies
from gradwire_server.compiler.program import (
    Argument,
    Assignment,
    Mode,
    ParsedProgram,
    Program,
    Slots,
    Step,
)
from gradwire_server.compiler.references import FIRST_DIM, ONES_LIKE, UPSTREAM
from gradwire_server.scheduling.limits import TENSORS_PER_STEP, Limits
from gradwire_server.state.groups import require_name

METHODS: Any = service_pb2.DESCRIPTOR.services_by_name["GradientService"].methods_by_name
_SHAPE_OPS = {op.name: op for op in (ONES_LIKE, FIRST_DIM)}
_FRESH_SEED = Argument(Spec(INT64, (2,)), is_fresh_seed=True)
# A model repeats the same few numbers and axes hundreds of times.
_LARGEST_SHARED = 64


def parse(message_type: Any, data: bytes) -> Any:
    try:
        message = message_type.FromString(data)
    except (DecodeError, UnicodeDecodeError) as error:
        name = message_type.DESCRIPTOR.name
        raise InvalidArgumentError(f"the message is not a valid {name}: {error}") from None
    return message


def refuse_unknown_fields(message: Message, label: str) -> None:
    """An older server must not ignore a newer attr and return wrong numbers."""
    unknown = UnknownFieldSet(message)
    if len(unknown):
        known = ", ".join(field.name for field in message.DESCRIPTOR.fields) or "none"
        raise InvalidArgumentError(
            f"{label} has the unknown field {unknown[0].field_number}; this server knows {known}"
        )


def part_of(request: service_pb2.RunStreamRequest) -> str:
    refuse_unknown_fields(request, "the stream's message")
    return request.WhichOneof("part") or "nothing"


def read_program(limits: Limits, message: Any, argument_count: int) -> ParsedProgram:
    return _read(_ProgramReader(argument_count, limits), message)


def _read(reader: "_ProgramReader", message: Any) -> ParsedProgram:
    refuse_unknown_fields(message, "the program")
    reader.count_steps(len(message.steps))
    for number, step in enumerate(message.steps):
        refuse_unknown_fields(step, f"step {number}")
        chosen = step.WhichOneof("op")
        if chosen is None:
            raise InvalidArgumentError(f"step {number} has no op, expected one")
        add = reader.add_loop if chosen == "scan" else reader.add_step
        add(getattr(step, chosen), f" (step {number})" if len(message.steps) > 1 else "")
    fetch = [reader.slot(tensor, f"fetch[{i}]") for i, tensor in enumerate(message.fetch)]
    keep = [reader.slot(tensor, f"keep[{i}]") for i, tensor in enumerate(message.keep)]
    for number, assignment in enumerate(message.assign):
        reader.add_assignment(assignment, f"assign[{number}]")
    parsed = reader.finish(fetch, keep)
    for number, label in enumerate(message.labels):
        refuse_unknown_fields(label, f"labels[{number}]")
    add_labels(parsed.program, message.labels)
    return parsed


def read_op_request(limits: Limits, request: Message) -> ParsedProgram:
    reader = _ProgramReader(0, limits)
    return reader.finish(list(reader.add_step(request, "").outputs), [])


def read_creation(limits: Limits, request: CreateVariableRequest) -> ParsedProgram:
    refuse_unknown_fields(request, "the request")
    if not request.HasField("initial_value"):
        raise InvalidArgumentError("initial_value is missing, expected a tensor")
    program = service_pb2.Program()
    made = program.assign.add(
        variable=request.name, value=request.initial_value, mode="MODE_CREATE"
    )
    if request.HasField("trainable"):
        made.trainable = request.trainable
    if request.HasField("table"):
        made.table.CopyFrom(request.table)
    return read_program(limits, program, 0)


def read_reading(limits: Limits, request: ReadVariableRequest) -> ParsedProgram:
    refuse_unknown_fields(request, "the request")
    return read_program(limits, service_pb2.Program(fetch=[Tensor(variable=request.name)]), 0)


class _ProgramReader:
    def __init__(
        self, argument_count: int, limits: Limits, outer: "_ProgramReader | None" = None
    ) -> None:
        """A loop's body has an `outer` reader, whose counts it goes on with."""
        self._limits = limits
        self._most_tensors = limits.max_tensors
        self._depth: int = outer._depth + 1 if outer else 0
        self._step_count: int = outer._step_count if outer else 0
        self._tensor_count: int = outer._tensor_count if outer else 0
        self._count_tensors(argument_count)
        self._argument_count = self._slot_count = argument_count
        self._argument_slots = list(range(argument_count))
        self._labels: dict[int, str] = {}
        self._literals: list[Argument] = []
        self._small_literals: dict[tuple[Spec | None, bytes], int] = {}
        self._has_content = False
        # By name: each variable that is read, with its slot, and each that is assigned.
        self._variables: dict[str, tuple[int, Argument]] = {}
        self._assignments: dict[str, Assignment] = {}
        self._seeds: dict[int, int] = {}
        # The caller's steps, and those with the shape steps between them.
        self._numbered: list[Step] = []
        self._steps: list[Step] = []
        self._current: int | None = None

    def count_steps(self, count: int) -> None:
        self._step_count += count
        if self._step_count > self._limits.max_steps:
            raise ResourceExhaustedError(
                f"the program has {self._step_count} steps, more than the limit of "
                f"{self._limits.max_steps} (--max-steps)"
            )

    def add_loop(self, request: Any, where: str) -> Step:
        refuse_unknown_fields(request, f"Scan: the request{where}")
        number = self._current = len(self._numbered)
        init, xs, constants = (
            [self.slot(x, f"Scan: {name}[{i}]") for i, x in enumerate(getattr(request, name))]
            for name in ("init", "xs", "constants")
        )
        if request.HasField("length"):
            length = self.slot(request.length, "Scan: length")
        elif xs:
            length = self._append(FIRST_DIM, [xs[0]], {}, f" (Scan: xs[0]){where}").outputs[0]
        else:
            raise InvalidArgumentError(f"Scan: length is missing, expected it or some xs{where}")
        try:
            body = self._body(request, len(init) + len(xs) + len(constants))
        except InvalidArgumentError as error:
            raise StepError(f"Scan: {error}{where}", number) from None
        constants += [self._literal(literal, "Scan: a tensor in body") for literal in body.literals]
        program = replace(body.program, fetch=[], keep=body.program.fetch)
        attrs = {"body": Body(program), "reverse": request.reverse, "in_slices": request.in_slices}
        inputs: list[Slots] = [length, init, xs, constants, []]
        self._numbered.append(self._append(loop_op(len(program.keep)), inputs, attrs, where))
        self._current = None
        return self._numbered[-1]

    def _body(self, request: Any, argument_count: int) -> ParsedProgram:
        message, depth, least = request.body, self._depth + 1, max(1, len(request.init))
        require(
            depth <= MOST_NESTED_LOOPS, "the loops' depth", depth, f"at most {MOST_NESTED_LOOPS}"
        )
        fetched = len(message.fetch)
        require(fetched >= least, "the length of body.fetch", fetched, f"{least} or more")
        if message.keep or message.assign:
            raise InvalidArgumentError("body keeps or assigns, expected it only to fetch")
        body = _read(inner := _ProgramReader(argument_count, self._limits, self), message)
        if inner._variables or inner._seeds:
            raise InvalidArgumentError(
                "body names a variable or a fresh seed, expected those among constants or xs"
            )
        self._step_count, self._tensor_count = inner._step_count, inner._tensor_count
        self._has_content |= body.has_content
        return body

    def add_step(self, request: Any, where: str) -> Step:
        op = OPS[request.DESCRIPTOR.name.removesuffix("Request")]
        refuse_unknown_fields(request, f"{op.name}: the request{where}")
        inputs: list[Slots] = []
        number = self._current = len(self._numbered)
        for input in op.inputs:
            value, label = getattr(request, input.name), f"{op.name}: {input.name}"
            if input.repeated:
                inputs.append([self.slot(x, f"{label}[{i}]") for i, x in enumerate(value)])
            elif request.HasField(input.name):
                inputs.append(self.slot(value, label))
            elif input.optional:
                inputs.append(None)
            else:
                raise InvalidArgumentError(f"{label} is missing, expected a tensor{where}")
            if inputs[-1] == []:
                raise InvalidArgumentError(f"{label} is empty, expected 1 or more tensors{where}")
        try:
            attrs = {a.name: value for a in op.attrs if (value := _attr(request, a)) is not None}
        except InvalidArgumentError as error:
            raise StepError(f"{op.name}: {error}{where}", number) from None
        self._numbered.append(self._append(op, inputs, attrs, where))
        self._current = None
        return self._numbered[-1]

    def add_assignment(self, message: Any, label: str) -> None:
        name = message.variable
        refuse_unknown_fields(message, label)
        require_name(f"{label}: the variable's name", name, self._limits)
        require(message.mode in list(Mode), f"{label}.mode", message.mode, "one of Assignment.Mode")
        if not message.HasField("value"):
            raise InvalidArgumentError(f"{label}.value is missing, expected a tensor")
        if name in self._assignments:
            raise InvalidArgumentError(
                f"the program updates the variable {name!r} twice, expected at most one update"
            )
        slot = self.slot(message.value, f"the value for {name!r}")
        trainable = message.trainable if message.HasField("trainable") else None
        is_given = message.value.WhichOneof("reference") in (None, "argument", "resident")
        is_load = is_given and message.mode == Mode.CREATE_OR_REPLACE
        assignment = Assignment(name, slot, Mode(message.mode), trainable, is_load=is_load)
        if message.HasField("table"):
            refuse_unknown_fields(message.table, f"{label}.table")
            # A copy, so that the message and its tensors can go.
            settings = TableSettings.FromString(message.table.SerializeToString())
            assignment = replace(assignment, table=settings)
        self._assignments[name] = assignment

    def slot(self, tensor: Tensor, label: str) -> int:
        slot = self._referent(tensor, label)
        if tensor.HasField("upstream_of"):
            output = self.slot(tensor.upstream_of, f"{label}.upstream_of")
            self._append(UPSTREAM, [output, slot], {}, "")
        return slot

    def _referent(self, tensor: Tensor, label: str) -> int:
        self._count_tensors(1)
        reference = tensor.WhichOneof("reference")
        if reference == "argument":
            _require_below(tensor.argument, self._argument_count, label, "argument", "the request")
            self._labels.setdefault(tensor.argument, label)
            return tensor.argument
        if reference == "step_output":
            refuse_unknown_fields(tensor.step_output, f"{label}.step_output")
            step, output = tensor.step_output.step, tensor.step_output.output
            _require_below(step, len(self._numbered), label, "step", "the program before it")
            outputs = self._numbered[step].outputs
            _require_below(output, len(outputs), label, "output", f"step {step}")
            return outputs[output]
        if reference in _SHAPE_OPS:
            source = self.slot(getattr(tensor, reference), f"{label}.{reference}")
            return self._append(_SHAPE_OPS[reference], [source], {}, f" ({label})").outputs[0]
        if reference == "variable":
            return self._variable(read_variable(tensor, label), label)
        if reference == "fresh_seed":
            if tensor.fresh_seed not in self._seeds:
                self._seeds[tensor.fresh_seed] = self._literal(_FRESH_SEED, label)
            return self._seeds[tensor.fresh_seed]
        self._has_content = self._has_content or bool(tensor.tensor_content)
        argument = read_argument(tensor, label)
        if argument.values is None or argument.values.nbytes > _LARGEST_SHARED:
            return self._literal(argument, label)
        identity = argument.spec, argument.values.tobytes()
        if identity not in self._small_literals:
            self._small_literals[identity] = self._literal(argument, label)
        return self._small_literals[identity]

    def _variable(self, argument: Argument, label: str) -> int:
        name = str(argument.variable)
        if name not in self._variables:
            require_name(f"{label}: the variable's name", name, self._limits)
            self._variables[name] = self._literal(argument, label), argument
        slot, first = self._variables[name]
        if first.spec is None:
            first.spec = argument.spec
        if argument.spec not in (None, first.spec):
            raise InvalidArgumentError(
                f"{label} gives the variable {name!r} another dtype or shape than it had before"
            )
        if first.if_missing is None:
            first.if_missing = argument.if_missing
        return slot

    def _literal(self, argument: Argument, label: str) -> int:
        self._literals.append(argument)
        slot = self._new_slots(1)[0]
        self._argument_slots.append(slot)
        self._labels[slot] = label
        return slot

    def finish(self, fetch: list[int], keep: list[int]) -> ParsedProgram:
        name = self._numbered[0].op.name if len(self._numbered) == 1 else "program"
        program = self._program(name, self._steps, fetch, keep, [*self._assignments.values()])
        if self._variables:
            read = partial(self._variable, label="the float32 copy of a 16-bit variable")
            variables = dict(self._variables.values())
            mastered = add_master_copies(program, variables, read, lambda: self._new_slots(1)[0])
            program = self._program(name, mastered.steps, fetch, keep, mastered.assignments)
            program = self._with_tables(program)
        program.sent_ops = [step.op.name for step in self._numbered]
        return ParsedProgram(program, self._literals, self._has_content)

    def _with_tables(self, program: Program) -> Program:
        """The arguments that name keyed tables become tensors with no rows."""
        keyed = {at: x for at, x in self._variables.values() if x.spec and None in x.spec.shape}
        if not keyed:
            return program
        columns = {}
        for slot, argument in keyed.items():
            assert argument.spec is not None
            argument.spec = spec = Spec(argument.spec.dtype, (0, argument.spec.shape[1]))
            columns[slot] = replace(argument)
            argument.values = np.zeros(spec.dims, spec.dtype)
            argument.variable = argument.if_missing = None
        opened = open_tables(program, columns, lambda: self._new_slots(1)[0])
        variables = {slot: name for slot, name in program.variables.items() if slot not in keyed}
        return replace(opened, variables=variables, slot_count=self._slot_count)

    def _program(
        self,
        name: str,
        steps: Sequence[Step],
        fetch: list[int],
        keep: list[int],
        assignments: Sequence[Assignment],
    ) -> Program:
        labels = [self._labels.get(slot, f"arguments[{slot}]") for slot in self._argument_slots]
        variables = {slot: variable for variable, (slot, _) in self._variables.items()}
        arguments = self._argument_slots, labels, self._slot_count
        return Program(
            name, *arguments, steps, fetch, keep, self._tensor_count, assignments, variables
        )

    def _append(self, op: Op, inputs: list[Slots], attrs: dict[str, Any], where: str) -> Step:
        outputs = self._new_slots(len(op.outputs))
        self._steps.append(Step(op, inputs, attrs, outputs, self._current, where))
        return self._steps[-1]

    def _new_slots(self, count: int) -> range:
        self._slot_count += count
        return range(self._slot_count - count, self._slot_count)

    def _count_tensors(self, count: int) -> None:
        self._tensor_count += count
        if self._tensor_count > self._most_tensors:
            raise ResourceExhaustedError(
                f"the request names more than the limit of {self._most_tensors} tensors "
                f"({TENSORS_PER_STEP} times --max-steps)"
            )


def _attr(request: Any, attr: Attr) -> Any:
    """None if it is left at its default."""
    value = getattr(request, attr.name)
    if attr.kind is tuple:
        require(
            len(value) <= MAX_RANK, f"the length of {attr.name}", len(value), f"0 to {MAX_RANK}"
        )
        return tuple(value) if value or attr.default is None else None
    is_set = request.HasField(attr.name)
    if attr.kind is str and attr.default is None:
        require(is_set, attr.name, "missing", attr.allowed)
    if attr.kind is np.dtype and (is_set or attr.default is None):
        require(value in DTYPES, attr.name, value if is_set else "missing", attr.allowed)
        return DTYPES[value]
    return value if is_set else None


def _require_below(index: int, count: int, label: str, thing: str, owner: str) -> None:
    if index >= count:
        raise InvalidArgumentError(f"{label} refers to {thing} {index}, but {owner} has {count}")
