"""Has the ops that name a keyed table work on a plain tensor, with the rows of the call's keys.

So the table trains by the same kernels as a plain one, and to the same bits. It runs as a program
is decoded, and refuses any other use of a table.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, NoReturn

from gradwire._shared.declarations import OPS
from gradwire._shared.declarations.op import Op, Use, named_entries
from gradwire._shared.declarations.spec import require
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tables import COLUMN_SUFFIXES
from gradwire._shared.tensors import compute_dtype
from gradwire_server.compiler.passes.isolate import in_place_steps
from gradwire_server.compiler.program import Argument, Program, Slots, Step, TableUse
from gradwire_server.compiler.references import FIRST_DIM
from gradwire_server.ops.tables.declarations import DISTINCT_KEYS, FIND_KEYS, READ_ROWS, STORE_ROWS

_BAGS = [f"SparseSegment{kind}" for kind in ("Sum", "Mean", "SqrtN", "WeightedSum")]
_SPARSE_GRADIENTS = [f"{name}GradV2" for name in _BAGS]
# By op: the positions of the table and of its keys.
_LOOKUPS = dict.fromkeys(["GatherV2", *_BAGS], (0, 1)) | {"SparseSegmentWeightsGrad": (1, 2)}
_GATHER = OPS["GatherV2"]
_ADVICE = (
    "a keyed table is no tensor: read its rows with GatherV2 or embedding_bag, outside any loop, "
    "and change them by an optimizer's sparse update"
)


def _rows_shape(u: Use) -> Any:
    is_first = u.axis.elements in ((0,), (-2,), (None,)) and u.batch_dims == 0
    came = {"axis": u.axis.elements, "batch_dims": u.batch_dims}
    require(is_first, "the lookup in a keyed table", came, "0 for both")
    return _GATHER.shape(u)


_GATHER_ROWS = _GATHER.variant(_GATHER.name, "", shape=_rows_shape)


class _Keys(NamedTuple):
    """The slots of what DistinctKeys gives."""

    places: int
    keys: int
    size: int


def open_tables(
    program: Program, columns: Mapping[int, Argument], new_slot: Callable[[], int]
) -> Program:
    """`columns` has the arguments that name a table or its state, by slot."""
    return _Opener(program, columns, new_slot).opened()


class _Opener:
    _step: Step

    def __init__(
        self, program: Program, columns: Mapping[int, Argument], new_slot: Callable[[], int]
    ) -> None:
        self._program, self._columns, self._new_slot = program, columns, new_slot
        self._in_place = in_place_steps(program)
        self._steps: list[Step] = []
        self._made: dict[Any, Any] = {}
        self._uses: dict[str, TableUse] = {}
        # By slot: what stands for no tensor, with its table's name.
        self._unreal = {slot: str(x.variable) for slot, x in columns.items()}
        self._row_counts: set[int] = set()
        # By the slot of a sparse gradient's keys: their places, and the step that gives them.
        self._gradient_keys: dict[int, tuple[_Keys, Step]] = {}
        self._updated: set[str] = set()

    def opened(self) -> Program:
        program = self._program
        for self._step in program.steps:
            self._open(self._step)
        results = [*program.fetch, *program.keep, *(x.slot for x in program.assignments)]
        for slot in results:
            if slot in self._unreal:
                raise InvalidArgumentError(f"a result is {self._unreal[slot]!r:.300}; {_ADVICE}")
        for assignment in program.assignments:
            if assignment.name in self._unreal.values() and assignment.name not in self._updated:
                raise InvalidArgumentError(f"it assigns to {assignment.name!r:.300}; {_ADVICE}")
        # Where only the optimizer wants a gradient's keys, the two can still become one step.
        needed = {*results, *(slot for step in self._steps for slot in step.input_slots)}
        unused = {step for slot, (_, step) in self._gradient_keys.items() if slot not in needed}
        steps = [step for step in self._steps if step not in unused]
        return replace(program, steps=steps, tables=self._uses)

    def _open(self, step: Step) -> None:
        name, inputs, op, outputs = step.op.name, list(step.inputs), step.op, step.outputs
        if op is FIRST_DIM and inputs[0] in self._columns:
            self._unreal[outputs[0]] = self._unreal[step.input_slots[0]]
            self._row_counts.add(outputs[0])
            return
        if name in _SPARSE_GRADIENTS and inputs[-1] in self._row_counts:
            return self._open_gradient(step)
        if op.updates and inputs[0] in self._columns:
            return self._open_update(step)
        if name in _LOOKUPS and inputs[_LOOKUPS[name][0]] in self._columns:
            table_at, keys_at = _LOOKUPS[name]
            table, keys = step.input_slots[table_at], self._keys(step.input_slots[keys_at])
            inputs[table_at], inputs[keys_at] = self._rows(table, table, keys), keys.places
            op = _GATHER_ROWS if op is _GATHER else op
        self._keep(op, inputs, outputs)
        return None

    def _open_gradient(self, step: Step) -> None:
        grad, _, *others, _ = step.inputs
        keys = self._keys(step.input_slots[1])
        (limit,), order = self._add(FIRST_DIM, [keys.keys]), self._new_slot()
        self._keep(step.op, [grad, keys.places, *others, limit], [step.outputs[0], order])
        # The length of no rows is the axis 0.
        (axis,) = self._add(FIRST_DIM, [next(iter(self._columns))])
        gather = Step(_GATHER, [keys.keys, order, axis], {}, step.outputs[1:], step.number)
        self._steps.append(gather)
        self._gradient_keys[step.outputs[1]] = keys._replace(places=order), gather

    def _open_update(self, step: Step) -> None:
        inputs, table = list(step.inputs), step.input_slots[0]
        name, given = self._unreal[table], inputs[step.op.updates + 2]
        if step not in self._in_place or not isinstance(given, int):
            raise step.blame(f"var is {name!r:.300}, with no indices or no assignment; {_ADVICE}")
        known = self._gradient_keys.get(given)
        keys = known[0] if known else self._keys(given, must_differ=True)
        inputs[step.op.updates + 2], state = keys.places, {}
        for at, slot in enumerate(step.input_slots[: step.op.updates]):
            if slot in self._columns:
                inputs[at] = self._rows(table, slot, keys)
                self._updated.add(self._unreal[slot])
                state[self._unreal[slot].removeprefix(name)] = inputs[at]
            elif step.op.inputs[at].name != "step":
                raise step.blame(f"{step.op.inputs[at].name} is a tensor, and var a keyed table")
        rows, slots = state.pop(""), self._slots(name, keys)
        stored = [rows, list(state.values()), keys.keys, slots, keys.size, inputs[-1]]
        self._add(STORE_ROWS, stored, table=name, suffixes=tuple(state))
        self._keep(step.op, inputs, step.outputs, table=name)

    def _keys(self, slot: int, must_differ: bool = False) -> _Keys:
        maker = self._program.makers.get(slot)
        if maker is not None and maker.op.name == "Reshape" and not must_differ:
            # The gradient of a gather flattens its keys, and need not look them up again.
            keys = self._keys(maker.input_slots[0])
            return keys._replace(places=self._add(maker.op, [keys.places, maker.inputs[1]])[0])
        if slot in self._unreal:
            self._refuse("indices", slot)
        return _Keys(*self._add(DISTINCT_KEYS, [slot], must_differ=must_differ))

    def _slots(self, table: str, keys: _Keys) -> int:
        return self._add(FIND_KEYS, [keys.keys, keys.size], table=table)[0]

    def _rows(self, table: int, column: int, keys: _Keys) -> int:
        name, spec, given = self._unreal[table], self._columns[table].spec, self._columns[column]
        assert spec is not None and given.spec is not None
        use = self._uses.setdefault(name, TableUse(spec.dtype, spec.dims[1], {}))
        suffix = str(given.variable).removeprefix(name)
        if column != table:
            is_like = (given.spec.dtype, given.spec.shape) == (
                compute_dtype(spec.dtype),
                spec.shape,
            )
            if not (is_like and suffix in COLUMN_SUFFIXES and given.variable != suffix):
                raise self._step.blame(
                    f"{given.variable!r:.300} is no state of the table {name!r:.300}, expected a "
                    f"name such as NAME{COLUMN_SUFFIXES[0]}, with rows as wide as the table's"
                )
            use.first_state[suffix] = float(
                0 if given.if_missing is None else given.if_missing.flat[0]
            )
        inputs: list[Slots] = [column, keys.keys, self._slots(name, keys), keys.size]
        return self._add(READ_ROWS, inputs, table=name, suffix=suffix)[0]

    def _add(self, op: Op, inputs: list[Any], **attrs: Any) -> list[int]:
        """Once for the same inputs. Errors name the step that it serves."""
        identity = op, repr(inputs), *attrs.values()
        if identity not in self._made:
            outputs = self._made[identity] = [self._new_slot() for _ in op.outputs]
            step = self._step
            self._steps.append(Step(op, inputs, attrs, outputs, step.number, step.where))
        made: list[int] = self._made[identity]
        return made

    def _keep(self, op: Op, inputs: list[Slots], outputs: Any, **attrs: Any) -> None:
        step = self._step
        for input, entry in zip(op.inputs, inputs, strict=True):
            for name, slot in named_entries(input.name, entry):
                if slot in self._unreal:
                    self._refuse(name, slot)
        self._steps.append(
            Step(op, inputs, vars(step.attrs) | attrs, outputs, step.number, step.where)
        )

    def _refuse(self, input: str, slot: int) -> NoReturn:
        what = "the number of rows of " * (slot in self._row_counts)
        raise self._step.blame(f"{input} is {what}{self._unreal[slot]!r:.300}; {_ADVICE}")
