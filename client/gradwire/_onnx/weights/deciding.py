"""The weights of a graph, each with whether it trains and why."""

import copy as copying
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

from gradwire._onnx.graph import Graph, Node, note_edits
from gradwire._onnx.operators.quantize import DEQUANTIZE, NARROW
from gradwire._onnx.weights import patterns
from gradwire._onnx.weights.exporters import (
    Exporter,
    call_of,
    is_lifted_constant,
    is_made_up,
    padding_index,
)
from gradwire._onnx.weights.merged import Separator
from gradwire._onnx.weights.roles import Finding, Role, Roles
from gradwire._onnx.weights.tied import Copy, Ties, repeated_part
from gradwire._shared.tensors import FLOATS, Array

_MOST_NAMED = 3


@dataclass(frozen=True)
class Weight:
    array: Array
    trains: bool
    reason: str
    has_gradient: bool
    readers: list[Node]
    # Those of its copies, and what the exporter calls it.
    other_names: list[str] = field(default_factory=list)


class Weights:
    """Making this edits the graph, so that each weight has an initializer of its own."""

    def __init__(self, graph: Graph, exporter: Exporter) -> None:
        self._graph, self._exporter = graph, exporter
        separator = Separator(graph, exporter)
        separator.lift_constants()
        separator.split_identities()
        separator.split_by_reader()
        separator.restore_biases()
        separator.copy_arrays()
        note_edits(graph)
        # For each weight that the file has no initializer for: the one that it was merged with.
        self.origins = separator.origins
        self._roles = Roles(graph)
        arrays = {k: x for k, x in graph.initializers.items() if x.dtype in FLOATS}
        self._sources = {k: self._sources_of(k, separator) for k in arrays}
        self._findings = {
            name: self._roles.of(name, x, is_named=exporter.is_named(name, x.ndim))
            for name, x in arrays.items()
        }
        self._has_state_dict = any(map(exporter.is_in_state_dict, arrays))
        # Each float initializer by itself, copies included.
        self.untied = {name: self._judged(name, x) for name, x in arrays.items()}
        trained = {name: x.array for name, x in self.untied.items() if x.trains}
        ties = Ties(trained, self._roles, self._sources, self.origins)
        self.copies = dict(ties.whole_copies(lambda name: self._findings[name].role))
        self._parts: dict[str, Array] = {}
        tied = {*self.copies, *(copy.weight for copy in self.copies.values())}
        for name in [name for name in trained if name not in tied]:
            is_folded = is_made_up(name) or (self.origins.get(name) or name) in exporter.folded
            if is_folded and (found := repeated_part(trained[name], f"{name}/table")):
                self.copies[name] = found[1]._replace(weight=separator.new_name(found[1].weight))
                self._parts[self.copies[name].weight] = found[0]
        # All that a variable may stand for.
        self.names = [*self.untied, *self._parts]
        self._mark_padding()

    def by_name(self, apart: Collection[str] = ()) -> dict[str, Weight]:
        """The copies in `apart` count as weights of their own."""
        weights = dict(self.untied)
        for name in [name for name in self.untied if name in self.copies and name not in apart]:
            copy, tied = self.copies[name], weights.pop(name)
            names = [name, *tied.other_names]
            if copy.weight in self._parts:
                reason = f"{tied.reason}; the file repeats its values in {name!r}"
                weights[copy.weight] = Weight(
                    self._parts[copy.weight], tied.trains, reason, True, tied.readers, names
                )
            else:
                own, form = weights[copy.weight], "transposed" if copy.is_transposed else "again"
                weights[copy.weight] = Weight(
                    own.array,
                    own.trains,
                    f"{own.reason}; tied: the file has it {form} as {name!r}",
                    True,
                    own.readers + tied.readers,
                    own.other_names + names,
                )
        return weights

    def carried_over(
        self,
        graph: Graph,
        untied: Mapping[str, Weight],
        copies: Mapping[str, Copy],
        parts: Mapping[str, Array],
    ) -> "Weights":
        """For an edited graph, whose names and values no longer tell what the exporter's did.

        `parts` are the weights that only their copies stand for in the graph.
        """
        other, reads = copying.copy(self), Roles(graph).reads
        makers = {name: node for node in graph.every_node() for name in node.outputs if name}

        def readers(name: str) -> list[Node]:
            earlier = (makers.get(x.outputs[0]) for x in untied[name].readers if x.outputs)
            return list(dict.fromkeys([*(x.node for x in reads[name]), *filter(None, earlier)]))

        other._graph, other.origins = graph, {}
        other.untied = {name: replace(x, readers=readers(name)) for name, x in untied.items()}
        other.copies, other._parts, other.names = dict(copies), dict(parts), [*untied, *parts]
        return other

    def notes(self) -> Iterator[str]:
        """Where training the file cannot be the same as training what it was exported from."""
        exporter = self._exporter
        has_integers = any(
            x.dtype in NARROW and x.ndim > 1 for x in self._graph.initializers.values()
        )
        if has_integers and any(x.kind == DEQUANTIZE for x in self._graph.every_node()):
            # What the exporter left in it is about the float file.
            yield "The file is quantized: the weights that it holds as integers do not train."
            return
        present = {x for name, sources in self._sources.items() for x in (name, *sources)}
        statistics = [x for x in exporter.kinds if x.endswith(".running_var") and x not in present]
        norms = {x.removesuffix(".running_var") for x in statistics}
        folded = [x for x in self.untied if x.startswith("onnx::Conv_")]
        if norms or folded or any("batchnorm/mul:" in name for name in self.untied):
            yield (
                "The exporter has folded batch norms or weight norms into other weights, which "
                "train in their place. PyTorch keeps them if you export with dynamo=False and "
                "do_constant_folding=False."
            )
        absent = [x for x in exporter.parameters(exporter.kinds) if x not in present]
        if absent := [x for x in absent if x.rpartition(".")[0] not in norms]:
            yield (
                f"The file lacks {len(absent)} of the parameters that the exporter lists, such as "
                f"{absent[0]!r}: they were unused, tied to others, or optimised away."
            )
        several = [k for k, x in self._sources.items() if len(exporter.parameters(x)) > 1]
        if several := [k for k in several if self._findings[k].role is not Role.UNUSED]:
            yield (
                f"The exporter has computed {len(several)} weights, such as {several[0]!r}, from "
                "several parameters each. They train as they stand."
            )

    def _sources_of(self, name: str, separator: Separator) -> list[str]:
        own = self._exporter.sources(self.origins.get(name) or name)
        told = separator.sources.get(name)
        return own if told is None or (told in own and name not in self.origins) else [told]

    def _judged(self, name: str, array: Array) -> Weight:
        finding, origin = self._findings[name], self.origins.get(name)
        trains, reason = self._verdict(name, finding)
        if origin is not None:
            reason += f"; the file merges it with the equal {origin!r}"
        elif name in self._exporter.kinds and name in self.origins:
            reason += "; the file leaves it out, as it is all zeros"
        readers = [*(x.node for x in self._roles.reads[name]), *filter(None, [finding.node])]
        others = [x for x in self._sources[name] if x != name]
        has_gradient = finding.role.has_gradient
        return Weight(array, trains, reason, has_gradient, list(dict.fromkeys(readers)), others)

    def _verdict(self, name: str, finding: Finding) -> tuple[bool, str]:
        exporter, sources, role = self._exporter, self._sources[name], finding.role
        parameters = exporter.parameters(sources)
        if not role.has_gradient:
            return False, role.value
        if role is Role.SINUSOIDS and patterns.is_sinusoidal(self._graph.initializers[name]):
            # Models such as Whisper keep them in a frozen parameter, and no file records that.
            return False, role.value
        if sources == [name]:
            kind = "parameter" if parameters else exporter.kinds[name].lower().replace("_", " ")
            return bool(parameters), f"the exporter marks it as a {kind}"
        if parameters and role is not Role.MASK:
            listed = ", ".join(parameters[:_MOST_NAMED]) + ", ..." * (len(parameters) > _MOST_NAMED)
            return (
                True,
                f"the exporter made it from the parameter{'s' * bool(parameters[1:])} {listed}",
            )
        if name in self._graph.optional_inputs and role not in (Role.BIAS, Role.NORM):
            return False, "the default of an input"
        if role is Role.BIAS and self._is_fixed_bias_of_logits(name, finding):
            return False, "the fixed bias of a vocabulary's logits"
        if role.trains and self._has_state_dict and is_lifted_constant(name):
            return False, "the exporter names it as a constant"
        is_told = exporter.is_complete and finding.node is not None and call_of(finding.node)
        if role.trains and (sources or name in exporter.folded or is_told):
            return False, "the exporter made it from no parameter"
        return role.trains, role.value

    def _is_fixed_bias_of_logits(self, name: str, finding: Finding) -> bool:
        """BART and its kin have such a buffer. A layer's own bias has one axis, and a name."""
        arrays, shape = self._graph.initializers, self._graph.initializers[name].shape
        is_last = finding.node is not None and finding.node.outputs[0] in self._graph.outputs
        if not is_last or not (is_made_up(name) or name.endswith("final_logits_bias")):
            return False
        tables = [arrays[k] for k, x in self._findings.items() if x.role is Role.TABLE]
        return any(shape == (1, *table.shape[:1]) for table in tables)

    def _mark_padding(self) -> None:
        for name, weight in self.untied.items():
            lookups = [x.node for x in self._roles.reads[name] if x.node.kind == "Gather"]
            for node in lookups if weight.trains and weight.array.ndim == 2 else ():
                if node.inputs[0] != name or node.attrs.get("axis", 0):
                    continue
                if self._exporter.is_in_state_dict(name):
                    node.padding_index = patterns.only_zero_row(weight.array)
                else:
                    node.padding_index = padding_index(node)
                if node.padding_index is not None:
                    reason = f"{weight.reason}; row {node.padding_index} is for padding"
                    self.untied[name] = replace(weight, reason=reason)
