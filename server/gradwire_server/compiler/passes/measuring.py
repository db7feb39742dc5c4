"""Measures each tensor as soon as it is made, so that no tensor is kept only for its shape."""

from collections import defaultdict

from gradwire_server.compiler.program import Program, Step


def measure_early(program: Program) -> Program:
    """A backward pass asks for the shape of nearly every tensor of the forward pass."""
    steps = program.steps
    made = {slot for step in steps if not step.op.measures for slot in step.outputs}
    measures: dict[int, list[Step]] = defaultdict(list)
    others = list[Step]()
    for step in steps:
        is_early = step.op.measures and step.input_slots[0] in made
        (measures[step.input_slots[0]] if is_early else others).append(step)
    ordered = []
    for step in others:
        ordered.append(step)
        for slot in step.outputs:
            ordered += measures.get(slot, ())
    return program.with_steps(ordered) if measures else program
