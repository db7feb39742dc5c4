"""A program as text, for `--print-passes`."""

from collections.abc import Mapping

from gradwire._shared.declarations.spec import Spec
from gradwire_server.compiler.program import Program, Slots, Step


def listing(title: str, program: Program, specs: Mapping[int, Spec]) -> str:
    def tensor(slot: int) -> str:
        if slot in program.variables:
            return f"{program.variables[slot]!r:.100}"
        spec = specs.get(slot)
        return str(list(spec.elements)) if spec and spec.has_all_values else f"%{slot}"

    def operand(entry: Slots) -> str:
        if isinstance(entry, list):
            return f"[{', '.join(map(tensor, entry))}]"
        return "None" if entry is None else tensor(entry)

    def output(slot: int) -> str:
        spec = specs.get(slot)
        return f"%{slot}: {spec.dtype.name}{list(spec.shape)}" if spec else f"%{slot}"

    def line(step: Step) -> str:
        given = vars(step.attrs).items()
        attrs = [f"{name}={x!r:.100}" for name, x in given if x != step.op.defaults.get(name)]
        call = f"{step.op.name}({', '.join([*map(operand, step.inputs), *attrs])})"
        parts = f"  # {' '.join(x.op.name for x in step.parts)}" if len(step.parts) > 1 else ""
        return f"{', '.join(map(output, step.outputs))} = {call}{parts}"

    lines = [*map(line, program.steps)]
    lines += [f"fetch {tensor(slot)}" for slot in program.fetch]
    lines += [f"keep {tensor(slot)}" for slot in program.keep]
    lines += [f"{x.name!r:.100} = {tensor(x.slot)}" for x in program.assignments]
    return "\n  ".join([f"{title}: {len(program.steps)} steps", *lines])
