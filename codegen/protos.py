"""A .proto file for each family, and the ops' parts of service.proto.

A field keeps the number that it has in today's stubs, and a new one takes the next.
"""

import textwrap
from pathlib import Path

import numpy as np

from codegen import wording
from gradwire._shared.declarations import FAMILIES, OPS
from gradwire._shared.declarations.op import Op
from gradwire.v1 import service_pb2

_HEAD = """\
// Generated from gradwire/_shared/declarations/{family}.py by `make protos`.

syntax = "proto3";

package gradwire.v1;

import "gradwire/v1/tensor.proto";

option go_package = "gradwire/v1;gradwirev1";
option java_multiple_files = true;
option java_package = "gradwire.v1";
"""
_TYPES = {
    bool: "optional bool",
    int: "optional int64",
    float: "optional float",
    str: "optional string",
    tuple: "repeated int64",
    np.dtype: "optional DataType",
}


class _Numbers:
    def __init__(self) -> None:
        files = service_pb2.DESCRIPTOR, *service_pb2.DESCRIPTOR.dependencies
        self._known = {
            name: {field.name: field.number for field in message.fields}
            for file in files
            for name, message in file.message_types_by_name.items()
        }

    def of(self, message: str, field: str) -> int:
        numbers = self._known.setdefault(message, {})
        return numbers.setdefault(field, max(numbers.values(), default=0) + 1)


def files(folder: Path) -> dict[Path, str]:
    numbers = _Numbers()
    made = {
        folder / f"{family}.proto": "\n".join(
            [_HEAD.format(family=family), *(_messages(op, numbers) for op in ops)]
        )
        for family, ops in FAMILIES.items()
    }
    return made | {
        folder / "service.proto": _service((folder / "service.proto").read_text(), numbers)
    }


def _comment(text: str, indent: str = "") -> str:
    lead = f"{indent}// "
    return textwrap.fill(text, 100, initial_indent=lead, subsequent_indent=lead) + "\n"


def _messages(op: Op, numbers: _Numbers) -> str:
    def message(name: str, about: list[str], fields: list[tuple[str, str, str]]) -> str:
        body = "".join(
            f"{_comment(doc, '  ')}  {kind} {field} = {numbers.of(name, field)};\n"
            for kind, field, doc in fields
        )
        return "//\n".join(map(_comment, about)) + f"message {name} {{\n{body}}}\n"

    inputs = [
        ("repeated Tensor" if x.repeated else "Tensor", x.name, wording.about_input(op, x))
        for x in op.inputs
    ]
    attrs = [
        ("optional double" if x.is_double else _TYPES[x.kind], x.name, wording.about_attr(x))
        for x in op.attrs
    ]
    outputs = [("Tensor", x.name, wording.about_output(op, x)) for x in op.outputs]
    request = message(f"{op.name}Request", wording.paragraphs(op), inputs + attrs)
    return f"{request}\n{message(f'{op.name}Response', [f'The result of {op.name}.'], outputs)}"


def _service(text: str, numbers: _Numbers) -> str:
    imported = sorted([*FAMILIES, "state", "tensor"])
    imports = "".join(f'import "gradwire/v1/{x}.proto";\n' for x in imported)
    rpcs = "".join(
        f"{_comment(wording.paragraphs(op)[0], '  ')}"
        f"  rpc {name}({name}Request) returns ({name}Response);\n"
        for name, op in OPS.items()
    )
    kinds = {op.snake_name: (name, f"{name}Request") for name, op in OPS.items()}
    kinds["scan"] = "a loop", "Scan"
    steps = sorted((numbers.of("Step", field), field, *kind) for field, kind in kinds.items())
    fields = "".join(
        f"    // Runs {name}.\n    {message} {field} = {number};\n"
        for number, field, name, message in steps
    )
    text = _filled(text, "package gradwire.v1;\n\n", imports, "\noption go_package")
    text = _filled(text, "`make protos` writes the RPCs below.\n\n", rpcs, "}\n\n// One op")
    return _filled(text, "  oneof op {\n", fields, "  }\n}\n")


def _filled(text: str, start: str, generated: str, end: str) -> str:
    """The text, with all that lies between `start` and the next `end` replaced."""
    before, _, rest = text.partition(start)
    _, found, after = rest.partition(end)
    if not found:
        raise SystemExit(f"service.proto has no {start!r} with a {end!r} after it")
    return before + start + generated + end + after
