"""docs/op-reference.md."""

from codegen import wording
from gradwire._shared.declarations import FAMILIES
from gradwire._shared.declarations.op import Op

_HEAD = """\
# Op reference

`make protos` generates this page from the ops' declarations. Each op is an RPC under its heading's
name, and a function in `gradwire.ops`. [Ops](ops.md) has the rules that they share, their accuracy
and their differences from TensorFlow.

| Family | Ops |
|---|---|
"""


def page() -> str:
    titles = {
        family: family.replace("_", " ").capitalize().replace("Lrn", "LRN") for family in FAMILIES
    }
    index = "".join(
        f"| {titles[family]} | {', '.join(f'[{op.name}](#{op.name.lower()})' for op in ops)} |\n"
        for family, ops in FAMILIES.items()
    )
    return "\n".join([_HEAD + index, *(_entry(op) for ops in FAMILIES.values() for op in ops)])


def _entry(op: Op) -> str:
    rows = [(x.name, "input", wording.about_input(op, x)) for x in op.inputs]
    rows += [(x.name, "attr", wording.about_attr(x)) for x in op.attrs]
    rows += [(x.name, "output", wording.about_output(op, x)) for x in op.outputs]
    table = "".join(f"| `{name}` | {kind} | {about} |\n" for name, kind, about in rows)
    text = "\n\n".join(wording.paragraphs(op))
    head = f"## {op.name}\n\n`ops.{op.snake_name}`. {text}"
    return f"{head}\n\n| Name | Kind | About |\n|---|---|---|\n{table}"
