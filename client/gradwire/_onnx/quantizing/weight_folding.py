"""Stores each layer's weight and bias as the layer reads them, where the file computes them."""

import math
from collections import Counter
from collections.abc import Hashable, Iterator

from onnx import NodeProto, TensorProto, helper, numpy_helper

from gradwire._onnx import editing
from gradwire._onnx.paths import MEASURES
from gradwire._onnx.quantizing.constants import Constants
from gradwire._onnx.quantizing.draft import LAYERS, Draft, is_idle
from gradwire._onnx.quantizing.products import RECURRENT
from gradwire._shared.tensors import FLOAT32, Array

# Where each has its weights and biases.
_WEIGHTS_AT = dict.fromkeys((*LAYERS, "Einsum"), slice(None))
_WEIGHTS_AT |= dict.fromkeys(RECURRENT, slice(1, 4)) | {"DeformConv": slice(1, None, 2)}
# Padding makes a weight somewhat larger. Storing it in two forms, which would untie them, doubles.
_MOST_GROWTH = 1.5
# One result of up to this size is stored, however little it is made from.
_SMALL = 4096


def fold_weights(draft: Draft) -> None:
    _name_dtypes(draft)
    _drop_idle_nodes(draft)
    _merge_repeats(draft)
    draft.prune()
    constants = Constants(draft)
    wanted = set(_read_by_layers(draft, constants))
    folded: dict[str, Array] = {}
    for group in _groups(draft, constants):
        if not wanted.isdisjoint(group):
            folded |= _values(draft, constants, group)
    _store(draft, constants, folded)
    draft.prune()


def _name_dtypes(draft: Draft) -> None:
    """A CastLike makes a constant seem to depend on the tensor whose dtype it takes."""
    casts = [node for node in draft.nodes() if node.op_type == "CastLike"]
    types = draft.types() if casts else {}
    for node in casts:
        like = types.get(node.input[1])
        if like is not None and like.elem_type == TensorProto.FLOAT:
            node.op_type = "Cast"
            del node.input[1:]
            editing.set_attrs(node, to=TensorProto.FLOAT)


def _drop_idle_nodes(draft: Draft) -> None:
    """Between weights and their readers."""
    plain = {name for name, x in draft.weights.items() if x.array.dtype == FLOAT32}
    idle = []
    for node in draft.nodes():
        if not node.input or node.input[0] not in plain:
            continue
        idle += [node] * is_idle(node)
        if is_idle(node) or node.op_type == "Transpose":
            plain.add(node.output[0])
    draft.bypass(idle)


def _merge_repeats(draft: Draft) -> None:
    """A layer that runs twice works out its weight twice, and should still have only one."""
    constants, same = Constants(draft), dict[str, str]()

    def visit(nodes: list[NodeProto], seen: dict[Hashable, NodeProto]) -> None:
        for node in nodes:
            for branch in editing.branches_of(node):
                visit(list(branch.node), dict(seen))
            if all(x in constants for x in node.output):
                attrs = NodeProto(attribute=node.attribute).SerializeToString()
                key = node.op_type, attrs, len(node.output), *(same.get(x, x) for x in node.input)
                same.update(zip(node.output, seen.setdefault(key, node).output, strict=True))

    visit(list(draft.graph.node), {})
    # A number in a formula stays where it is.
    draft.redirect({k: x for k, x in same.items() if constants.sources[k]})


def _read_by_layers(draft: Draft, constants: Constants) -> Iterator[str]:
    results = set[str]()
    for node in draft.nodes():
        if node.output[0] in constants:
            continue
        if node.op_type in _WEIGHTS_AT:
            if read := [x for x in node.input[_WEIGHTS_AT[node.op_type]] if x in constants]:
                results.add(node.output[0])
                yield from read
        elif node.op_type == "Add" and not results.isdisjoint(node.input):
            yield from filter(constants.__contains__, node.input)


def _parameters(draft: Draft, constants: Constants, name: str) -> list[str]:
    """Those that it is made from, the largest first. Every layer may share an epsilon."""
    sizes = {x: draft.weights[x].array.size for x in constants.sources[name]}
    found = [x for x, size in sizes.items() if size > 1 or draft.weights[x].trains]
    return sorted(found, key=lambda x: -sizes[x])


def _groups(draft: Draft, constants: Constants) -> list[list[str]]:
    """The constants that the rest of the graph reads, together if they share a parameter."""
    by_name: dict[str, list[str]] = {}
    ends = set[str]()
    for name, readers in draft.readers().items():
        if name in constants and not all(x and x.output[0] in constants for x in readers):
            ends.add(name)
            linked = [name, *_parameters(draft, constants, name)]
            group = list(dict.fromkeys(x for each in linked for x in by_name.get(each, [each])))
            by_name |= dict.fromkeys(group, group)
    return [
        [x for x in group if x in ends] for group in {id(x): x for x in by_name.values()}.values()
    ]


def _values(draft: Draft, constants: Constants, group: list[str]) -> dict[str, Array]:
    """Nothing, if storing them would untie a parameter or make the file much larger."""
    parameters = {x for name in group for x in _parameters(draft, constants, name)}
    results = {x.name for graph in draft.graphs() for x in graph.output}
    is_computed = all(x in constants.makers and x not in results for x in group)
    if not is_computed or any(map(draft.is_tied, parameters)):
        return {}
    values = constants.values(group)
    if values is None or any(x.dtype != FLOAT32 for x in values):
        return {}
    stored = [x for node in constants.leading_to(group) for x in node.attribute if x.HasField("t")]
    before = sum(math.prod(x.t.dims) for x in stored if x.t.data_type == TensorProto.FLOAT)
    before += sum(draft.weights[x].array.size for x in parameters)
    most = max(_MOST_GROWTH * before, _SMALL if len(group) == 1 else 0)
    return dict(zip(group, values, strict=True)) if sum(x.size for x in values) <= most else {}


def _store(draft: Draft, constants: Constants, folded: dict[str, Array]) -> None:
    """A result takes the name of its largest parameter, with a number if there are several."""
    parameters = {name: _parameters(draft, constants, name) for name in folded}
    _fix_measures(draft, constants, {x for each in parameters.values() for x in each})
    weights = {k: draft.made_from(x, parameters[k], "computed from") for k, x in folded.items()}
    counts, numbers = Counter(x[0] for x in parameters.values() if x), Counter[str]()
    names = {}
    for name in filter(folded.__contains__, constants.makers):
        own = next(iter(parameters[name]), name)
        names[name] = own if counts[own] == 1 else draft.new_name(f"{own}/{numbers[own]}")
        numbers[own] += 1
        draft.set_weight(names[name], weights[name])
    draft.redirect(names)


def _fix_measures(draft: Draft, constants: Constants, going: set[str]) -> None:
    """Whatever reads only the shape of a parameter that goes gets that as a constant."""
    nodes = [x for x in constants.makers.values() if x.op_type in MEASURES]
    nodes = [x for x in nodes if not going.isdisjoint(constants.sources[x.input[0]])]
    for node in nodes:
        values = constants.values([node.output[0]])
        assert values is not None
        value = numpy_helper.from_array(values[0])
        node.CopyFrom(helper.make_node("Constant", [], list(node.output), node.name, value=value))
