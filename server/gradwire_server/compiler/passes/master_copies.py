"""Gives each step in place on a 16-bit variable a float32 copy to work on.

In 16 bits most of an optimizer's steps would round away. The server adds the copy, so that
programs from any client, and those in old checkpoints, have it.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache

import numpy as np

from gradwire._shared.declarations.op import Input, Op, Output, Role
from gradwire._shared.declarations.optimizers import MASTER_SUFFIX
from gradwire._shared.declarations.spec import Spec
from gradwire._shared.tensors import FLOAT32
from gradwire_server.compiler.passes.isolate import in_place_steps
from gradwire_server.compiler.program import Argument, Assignment, Mode, Program, Step


def add_master_copies(
    program: Program,
    variables: Mapping[int, Argument],
    read: Callable[[Argument], int],
    new_slot: Callable[[], int],
) -> Program:
    """`variables` is by slot, and `read` gives the slot of another.

    It runs as a program is decoded, since it adds to the arguments.
    """
    in_place = in_place_steps(program)
    steps, assignments = list(program.steps), list(program.assignments)
    assigned = {assignment.name for assignment in assignments}
    for position, step in enumerate(steps):
        if step not in in_place:
            continue
        variable = variables[step.input_slots[0]]
        spec, name = variable.spec, f"{variable.variable}{MASTER_SUFFIX}"
        if spec is None or spec.dtype.itemsize != 2 or name in assigned:
            continue
        # Zeros do not round to the variable's values, so the first step ignores them.
        zeros = np.zeros(spec.dims if 0 in spec.shape else 1, FLOAT32)
        master = read(Argument(Spec(FLOAT32, spec.shape), variable=name, if_missing=zeros))
        output, count = new_slot(), step.op.updates
        inputs = [*step.inputs[:count], master, *step.inputs[count:]]
        steps[position] = Step(
            _with_master(step.op),
            inputs,
            vars(step.attrs),
            [*step.outputs, output],
            step.number,
            step.where,
        )
        assignments.append(Assignment(name, output, Mode.CREATE_OR_REPLACE, None))
    return replace(program, steps=steps, assignments=assignments)


@cache
def _with_master(op: Op) -> Op:
    count = op.updates
    return op.variant(
        op.name,
        op.doc,
        inputs=[*op.inputs[:count], Input("master", "", Role.WIDE), *op.inputs[count:]],
        outputs=[*op.outputs, Output("new_master", "", "master")],
        shape=lambda u: [*op.shape(u), u.master.shape],
        updates=count + 1,
    )
