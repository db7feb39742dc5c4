"""What PyTorch's exporters leave in a file about its parameters and modules.

The default exporter lists the parameters and buffers, says what each folded constant came from, and
gives each node the call that it stands for. The older one leaves only names.
"""

import re
from collections.abc import Iterable
from typing import Any

import onnx

from gradwire._onnx.graph import Node, metadata_of

_SIGNATURE = "pkg.torch.export.ExportedProgram.graph_signature"
_KIND = "pkg.torch.export.graph_signature.InputSpec.kind"
_FOLDED_FROM = "pkg.onnxscript.optimizer.folded_from"
_CALL, _SCOPES = "pkg.torch.onnx.fx_node", "pkg.torch.onnx.name_scopes"

_ENTRY = re.compile(r"(?m)^(\w+): (PARAMETER|BUFFER|CONSTANT_TENSOR) target='([^'\n]*)'")
_QUOTED = re.compile(r"'([^']*)'")
_PADDED_LOOKUP = re.compile(r"aten\.embedding\.default\]\(args = \(%\w+, %\w+, (\d{1,18})\b")
_MADE_UP_NAME = re.compile(r"onnx::|/|(?:val_|_v_)?\d+$|ortshared_")
_CONSTANT_NAME = re.compile(r"/Constant(?:OfShape)?(?:_\d+)?_output_0$")
# What tf2onnx calls the value of a TensorFlow variable.
_VARIABLE_NAME = re.compile(r"/ReadVariableOp(?:_\d+)?(?:/resource)?:0$")
_DEEPEST_MODULE = 32


class Exporter:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.name = str(model.producer_name)
        entries = _ENTRY.findall(metadata_of(model.graph).get(_SIGNATURE, ""))
        self._by_argument = {argument: name for argument, _, name in entries}
        # By their names in PyTorch.
        self.kinds: dict[str, str] = {name: kind for _, kind, name in entries}
        self.is_complete = bool(entries)
        # From 2.0 the older exporter keeps a formula's numbers in nodes, unless an optimiser ran.
        self._has_formulas_apart = (
            self.name == "pytorch"
            and not str(model.producer_version).startswith(("0.", "1."))
            and any(node.op_type == "Constant" for node in model.graph.node)
        )
        self.folded: dict[str, list[str]] = {}
        values: list[Any] = [*model.graph.input, *model.graph.value_info, *model.graph.initializer]
        for value in values:
            metadata = metadata_of(value)
            if _KIND in metadata:
                self.kinds[value.name] = metadata[_KIND]
            if _FOLDED_FROM in metadata:
                self.folded[value.name] = _QUOTED.findall(metadata[_FOLDED_FROM])

    def sources(self, initializer: str) -> list[str]:
        """The parameters and buffers that it is, or was computed from."""
        # A batch norm that is folded into a layer gives that a bias, named after its weight.
        names = self.folded.get(initializer, [initializer, initializer.removesuffix("_bias")])
        found = [name for name in names if name in self.kinds]
        return found if initializer in self.folded else found[:1]

    def parameters(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if self.kinds[name] == "PARAMETER"]

    def arguments(self, node: Node) -> list[str]:
        """The parameters and buffers that the node's call takes, in its order."""
        found = re.findall(r"%(\w+)", call_of(node))
        return [self._by_argument[x] for x in found if x in self._by_argument]

    def is_named(self, initializer: str, rank: int) -> bool:
        """Whether its name shows that the model held it, and no formula did."""
        if self._has_formulas_apart and initializer.startswith("onnx::"):
            # A scalar is more often a buffer, such as the scale of Gemma's embeddings.
            return rank > 0
        return self.is_in_state_dict(initializer) or bool(_VARIABLE_NAME.search(initializer))

    def is_in_state_dict(self, initializer: str) -> bool:
        """Whether the older exporter has named it after a parameter or a buffer."""
        return self.name == "pytorch" and not self.is_complete and not is_made_up(initializer)


def is_made_up(name: str) -> bool:
    """As are the names of what an exporter has computed."""
    return bool(_MADE_UP_NAME.match(name))


def is_lifted_constant(name: str) -> bool:
    """An optimiser has made an initializer of one of the older exporter's Constant nodes."""
    return bool(_CONSTANT_NAME.search(name))


def call_of(node: Node) -> str:
    return node.metadata.get(_CALL, "")


def padding_index(node: Node) -> int | None:
    found = _PADDED_LOOKUP.search(call_of(node))
    return int(found[1]) if found else None


def modules_of(node: Node) -> list[str]:
    """The paths of the modules around it, from the outermost, such as `encoder.layer.0`."""
    if _SCOPES in node.metadata:
        return list(filter(None, _QUOTED.findall(node.metadata[_SCOPES])[:-1]))
    paths, outer = [""], ""
    for part in filter(None, node.name.split("/", _DEEPEST_MODULE)[:-1]):
        # The older exporter names a child of a Sequential with its parent: body/body.0.
        own = part.removeprefix(f"{outer}.") if outer else part
        paths.append(f"{paths[-1]}.{own}".removeprefix("."))
        outer = part
    return paths[1:]


def module_of(node: Node) -> str:
    return "".join(modules_of(node)[-1:])


def unnamed_module_of(node: Node) -> str:
    """Its module, unless its name tells that, as the older exporter's names do."""
    return module_of(node) if _SCOPES in node.metadata else ""
