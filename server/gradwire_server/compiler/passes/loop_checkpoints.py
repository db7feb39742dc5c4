"""Where the rows that one loop stores for a later one take too much memory, stores checkpoints.

The earlier loop then keeps only its carry at the start of each segment, and the later one runs
that segment again when it gets there. Both grow with the square root of the length.
"""

from collections import defaultdict
from collections.abc import Sequence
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
# Each one runs the earlier loop again.
_MOST_READERS = 16


def checkpoint_loops(program: Program, shapes: Shapes) -> Program:
    if not (loops := {x: None for x in program.steps if _is_plain_loop(x, shapes)}):
        return program
    # Only what nothing takes but loops, as xs, can be computed again.
    others = set(program.result_slots)
    for step in program.steps:
        inputs = step.inputs[:2] + step.inputs[3:] if step in loops else step.inputs
        others.update(slot for entry in inputs for slot in slots_of(entry))
    stored = {
        loop: [x for x in _ys_of(loop) if x in program.readers and x not in others]
        for loop in loops
    }
    slots = [slot for rows in stored.values() for slot in rows]
    if not slots or not shapes.ask(partial(_take_more_than, shapes.memory_limit // _SHARE), *slots):
        return program

    # What feeds a loop that has more to drop stays stored, so that both get checkpoints.
    for loop in reversed(stored):
        stored[loop] = [
            x
            for x in stored[loop]
            if not any(shapes.ask(_is_less, x, *stored[reader]) for reader in program.readers[x])
        ]
    # A loop that runs another again needs that one's xs stored, so it cannot be run again itself.
    readers: set[Step] = set()
    origins: dict[int, tuple[Step, list[int]]] = {}
    replaced: dict[Step, Step] = {}
    for loop, rows in stored.items():
        takers = {reader for slot in rows for reader in program.readers[slot]}
        if 0 < len(takers) <= _MOST_READERS and loop not in readers:
            checkpoints = [shapes.new_slot() for _ in slots_of(loop.inputs[1])]
            origins |= dict.fromkeys(rows, (loop, checkpoints))
            readers |= takers
            replaced[loop] = _giving(loop, rows, checkpoints)
    replaced |= {reader: _recomputing(reader, origins) for reader in readers}
    return replace(program, steps=[replaced.get(step, step) for step in program.steps])


def _is_plain_loop(step: Step, shapes: Shapes) -> bool:
    if not isinstance(step.op, LoopOp) or step.attrs.in_slices or shapes.way(step) is None:
        return False
    return not any(None in shapes.form(slot).shape for slot in step.outputs)


def _ys_of(loop: Step) -> Sequence[int]:
    return loop.outputs[len(slots_of(loop.inputs[1])) :]


def _take_more_than(most_bytes: int, *rows: Spec) -> bool:
    return sum([spec.nbytes for spec in rows]) > most_bytes


def _is_less(first: Spec, *rows: Spec) -> bool:
    return _take_more_than(first.nbytes, *rows)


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
    by_loop: dict[Step, list[tuple[int, int]]] = defaultdict(list)
    for outer, inner in rows:
        if outer in origins:
            by_loop[origins[outer][0]].append((outer, inner))
    sources, earlier = [], []
    for loop, wanted in by_loop.items():
        order += [inner for _, inner in wanted]
        whole, checkpoints = loop.attrs.body.program, origins[wanted[0][0]][1]
        giving = dict(zip(loop.outputs, whole.keep, strict=True))
        results = [giving[outer] for outer, _ in wanted]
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
