"""Where the rows that one loop stores for a later one take too much memory, stores checkpoints.

The earlier loop then keeps only its carry at the start of each segment, and the later one runs
that segment again when it gets there. Both grow with the square root of the length.
"""

from dataclasses import replace
from functools import partial

from gradwire._shared.declarations.loops import LoopOp
from gradwire._shared.declarations.spec import Spec
from gradwire_server.compiler.bodies import Body, Source, loop_op
from gradwire_server.compiler.passes.trim_loops import trimmed
from gradwire_server.compiler.program import Program, Step, slots_of
from gradwire_server.compiler.shapes import Shapes

# The stored rows of all loops may take this part of the memory limit.
_SHARE = 4


def checkpoint_loops(program: Program, shapes: Shapes) -> Program:
    loops = [x for x in program.steps if _is_plain_loop(x, shapes)]
    stored = {loop: _passed_on(loop, program, set(loops)) for loop in loops}
    slots = [slot for rows in stored.values() for slot in rows]
    if not slots or not shapes.ask(partial(_take_more_than, shapes.memory_limit // _SHARE), *slots):
        return program

    # A loop that runs another again needs that one's xs stored, so it cannot be run again itself.
    readers: set[Step] = set()
    origins: dict[int, tuple[Step, list[int]]] = {}
    replaced: dict[Step, Step] = {}
    for loop, rows in stored.items():
        if rows and loop not in readers:
            checkpoints = [shapes.new_slot() for _ in slots_of(loop.inputs[1])]
            origins |= dict.fromkeys(rows, (loop, checkpoints))
            readers.update(reader for slot in rows for reader in program.readers[slot])
            replaced[loop] = _giving(loop, rows, checkpoints)
    replaced |= {reader: _recomputing(reader, origins) for reader in readers}
    return replace(program, steps=[replaced.get(step, step) for step in program.steps])


def _is_plain_loop(step: Step, shapes: Shapes) -> bool:
    if not isinstance(step.op, LoopOp) or step.attrs.in_slices or shapes.way(step) is None:
        return False
    return not any(None in shapes.form(slot).shape for slot in step.outputs)


def _passed_on(loop: Step, program: Program, loops: set[Step]) -> list[int]:
    """Its ys that only other loops take, as xs."""

    def takes_rows(reader: Step, slot: int) -> bool:
        return reader in loops and reader.input_slots.count(slot) == slots_of(
            reader.inputs[2]
        ).count(slot)

    return [
        slot
        for slot in loop.outputs[len(slots_of(loop.inputs[1])) :]
        if slot not in program.result_slots
        and (readers := program.readers.get(slot))
        and all(takes_rows(reader, slot) for reader in readers)
    ]


def _take_more_than(most_bytes: int, *rows: Spec) -> bool:
    return sum([spec.nbytes for spec in rows]) > most_bytes


def _giving(loop: Step, dropped: list[int], checkpoints: list[int]) -> Step:
    loop = trimmed(loop, set(loop.outputs).difference(dropped))
    outputs, attrs = [*loop.outputs, *checkpoints], vars(loop.attrs) | {"gives_checkpoints": True}
    return Step(loop_op(len(outputs)), loop.inputs, attrs, outputs, loop.number, loop.where)


def _recomputing(reader: Step, origins: dict[int, tuple[Step, list[int]]]) -> Step:
    program = reader.attrs.body.program
    length, init, xs, constants, _ = map(slots_of, reader.inputs)
    first, end = len(init), len(init) + len(xs)
    rows = list(zip(xs, program.argument_slots[first:end], strict=True))
    order = [inner for outer, inner in rows if outer not in origins]
    sources, earlier = [], []
    for loop, checkpoints in {origins[x][0]: origins[x][1] for x in xs if x in origins}.items():
        wanted = [
            (outer, inner) for outer, inner in rows if outer in origins and outer in loop.outputs
        ]
        order += [inner for _, inner in wanted]
        whole = loop.attrs.body.program
        results = [whole.keep[loop.outputs.index(outer)] for outer, _ in wanted]
        body = Body(replace(whole, keep=[*whole.keep[: len(checkpoints)], *results]))
        taken = checkpoints, slots_of(loop.inputs[2]), slots_of(loop.inputs[3])
        sources.append(Source(body, loop.attrs.reverse, *map(len, taken)))
        earlier += [slot for group in taken for slot in group]
    slots = [*program.argument_slots[:first], *order, *program.argument_slots[end:]]
    attrs = vars(reader.attrs) | {
        "body": Body(replace(program, argument_slots=slots)),
        "sources": tuple(sources),
    }
    inputs = [length[0], init, [x for x in xs if x not in origins], constants, earlier]
    return Step(reader.op, inputs, attrs, reader.outputs, reader.number, reader.where)  # type: ignore[arg-type]
