"""Runs a step once, however often the program repeats it."""

from collections.abc import Hashable, Mapping

from gradwire_server.compiler.program import Program, Step


def share_repeats(program: Program) -> Program:
    """It needs no shapes, so it spares each new batch length the repeats' shape rules too."""
    firsts: dict[Hashable, Step] = {}
    aliases: dict[int, int] = {}
    for step in program.steps:
        step = step.renamed(aliases)
        if (first := firsts.setdefault(identity(step), step)) is not step:
            aliases.update(zip(step.outputs, first.outputs, strict=True))
    return program.with_steps(list(firsts.values()), aliases) if aliases else program


def identity(step: Step, stand_ins: Mapping[int, Hashable] = {}) -> Hashable:
    """Equal for steps that give the same. A slot among the `stand_ins` counts as that."""
    if step.op.updates:
        # Two that look alike are for two variables.
        return step
    inputs = [tuple(x) if type(x) is list else stand_ins.get(x, x) for x in step.inputs]  # type: ignore[arg-type]
    # As numbers, the two zeros are equal.
    attrs = [x.hex() if type(x) is float else x for x in vars(step.attrs).values()]
    return step.op, *inputs, *attrs
