"""What each constant tensor of a graph is for, judged by the nodes that read it.

It knows operators that gradwire cannot run, since `inspect` reads files with those too.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from enum import Enum
from typing import NamedTuple

from gradwire._onnx.graph import Graph, Node
from gradwire._onnx.weights import patterns
from gradwire._shared.tensors import FLOATS, Array


class Role(Enum):
    """Of a tensor's several roles, the first here counts."""

    TABLE = "a table"
    WEIGHT = "a layer's weight"
    BIAS = "a layer's bias"
    NORM = "a norm's weight or bias"
    SCALE = "a learned scale"
    OFFSET = "a learned offset"
    VALUE = "a learned value"
    # These do not train.
    STATISTIC = "a statistic"
    NORMALISER = "it normalises the model's input"
    EPSILON = "an epsilon"
    EXPONENT = "an exponent"
    NUMBER = "a number in a formula"
    START = "a fixed start of a loop, or a fixed result of a branch"
    SINUSOIDS = "fixed sinusoids, or their frequencies"
    MASK = "a mask"
    LIMIT = "a limit"
    GRID = "the places to sample"
    # These get no gradient.
    MOVING = "a batch norm's statistic"
    SETTING = "a setting of its operator"
    UNUSED = "nothing uses its values"

    @property
    def trains(self) -> bool:
        return _ORDER[self] <= _ORDER[Role.VALUE]

    @property
    def has_gradient(self) -> bool:
        return _ORDER[self] < _ORDER[Role.MOVING]


_ORDER = {role: position for position, role in enumerate(Role)}
# As such a tensor may just as well be a number in a formula or a mask, its values have a say.
_LOOSE = Role.SCALE, Role.OFFSET, Role.VALUE

_PRODUCTS = {"MatMul", "Gemm", "Einsum", "Conv", "ConvTranspose", "DeformConv"}
_RECURRENT = {"RNN", "GRU", "LSTM"}
_LOOPS = {"Loop", "Scan"}
_NORMS = {f"{x}Normalization" for x in ("Batch", "Group", "Instance", "Layer", "RMS")}
_NORMS |= {"SimplifiedLayerNormalization"}
_LOOKUPS = {"Gather", "GatherElements", "GatherND"}
# Their first input's values come out as they went in.
_MOVES = {"Identity", "Cast", "CastLike", "Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze"}
_MOVES |= {"Slice", "Split", "Dropout", "QuantizeLinear", "DequantizeLinear"}
# What multiplies their results is a quantization's scale.
_QUANTIZED = {"ConvInteger", "DynamicQuantizeLinear", "MatMulInteger"}
_ARITHMETIC = {"Add", "Sub", "Mul", "Div"}
_MEASURES = {"Shape", "Size", "EyeLike", "RandomNormalLike", "RandomUniformLike"}
_SCATTERS = {"Scatter", "ScatterElements", "ScatterND"}
# Between the product of positions and frequencies, and its sine and cosine.
_TO_WAVES = _MOVES | {"Concat", "Expand", "Tile", "Mul"}
_NO_GRADIENT = {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "IsNaN", "IsInf"}
_NO_GRADIENT |= {"ArgMax", "ArgMin", "NonZero", "Range", "OneHot", *_MEASURES}
# The role of each input. Any further one is a setting.
_BY_POSITION: dict[str, tuple[Role, ...]] = {
    **dict.fromkeys(_NO_GRADIENT, ()),
    **dict.fromkeys(_PRODUCTS, (Role.WEIGHT, Role.WEIGHT, Role.BIAS)),
    **dict.fromkeys(_NORMS, (Role.VALUE, Role.NORM, Role.NORM, Role.MOVING, Role.MOVING)),
    **dict.fromkeys(_LOOKUPS, (Role.TABLE,)),
    **dict.fromkeys(
        _RECURRENT,
        (
            Role.VALUE,
            Role.WEIGHT,
            Role.WEIGHT,
            Role.BIAS,
            Role.SETTING,
            *[Role.VALUE] * 2,
            Role.WEIGHT,
        ),
    ),
    "Clip": (Role.VALUE, Role.LIMIT, Role.LIMIT),
    **dict.fromkeys(("Sin", "Cos"), (Role.SINUSOIDS,)),
    **dict.fromkeys(_SCATTERS, (Role.VALUE, Role.SETTING, Role.VALUE)),
    "TensorScatter": (Role.VALUE, Role.VALUE),
    "DeformConv": (Role.WEIGHT, Role.WEIGHT, Role.GRID, Role.BIAS, Role.MASK),
    "Attention": (*[Role.VALUE] * 3, Role.OFFSET, Role.VALUE, Role.VALUE),
    "RotaryEmbedding": (Role.VALUE, Role.SINUSOIDS, Role.SINUSOIDS),
    "GridSample": (Role.TABLE, Role.GRID),
    "Mod": (Role.VALUE, Role.NUMBER),
    "PRelu": (Role.VALUE, Role.WEIGHT),
    "Pow": (Role.VALUE, Role.EXPONENT),
    "Sqrt": (Role.STATISTIC,),
    "Sub": (Role.OFFSET, Role.STATISTIC),
    "Div": (Role.SCALE, Role.STATISTIC),
    "Where": (Role.SETTING, Role.VALUE, Role.VALUE),
}
_NAMED_AS_PARAMETER = re.compile(r"(?:^|[./_])(?:weight|bias|gamma|beta)$")
_NAMED_AS_STATISTIC = re.compile(r"(?:^|[./_])(?:mean|std|var|variance)$")


class Read(NamedTuple):
    node: Node
    position: int


class Finding(NamedTuple):
    role: Role
    # The node that gives it that role.
    node: Node | None = None


class Roles:
    def __init__(self, graph: Graph) -> None:
        nodes = list(graph.every_node())
        self.reads: dict[str, list[Read]] = defaultdict(list)
        self._makers = {name: node for node in nodes for name in node.outputs if name}
        # What depends on the inputs' values, and the part of that which no layer has touched.
        inputs = {*graph.inputs, *graph.optional_inputs}
        self._varying, self._raw = set(inputs), set(inputs)
        self._results = set(graph.outputs)
        # For each result of a branch or body, its node.
        self._inner_results: dict[str, Node] = {}
        # A body's input that has a constant's values in every turn, or one row of them in each.
        self._seen_as: dict[Read, str] = {}
        self._follow_all(graph)
        # What an output depends on, and what a product or convolution does.
        self._needed, self._before_layer = {*self._results, *self._inner_results}, set[str]()
        self._findings: dict[str, Finding] = {}
        # For each tensor, which of Sin and Cos it is the angle of.
        self._waves: dict[str, set[str]] = defaultdict(set)
        for node in reversed(nodes):
            if node.kind in _TO_WAVES | {"Sin", "Cos"}:
                waves = self._waves_after(node) if node.kind in _TO_WAVES else {node.kind}
                for name in node.inputs if waves else ():
                    self._waves[name] |= waves
            if not self._needed.isdisjoint(node.outputs):
                self._needed.update(node.inputs)
            is_layer = any(x.kind in _PRODUCTS | _RECURRENT for x in _with_inner_nodes(node))
            if is_layer or self._before_layer.intersection(node.outputs):
                self._before_layer.update(node.needs)
            self._findings |= {x: self._best(x) for x in node.outputs if x not in self._varying}

    def of(self, name: str, array: Array, *, is_named: bool = False) -> Finding:
        """`is_named` says that it is a parameter or a buffer, and so no number of a formula."""
        findings = [self.of_read(read, array, is_named=is_named) for read in self.reads[name]]
        if name in self._results:
            findings.append(Finding(_refined(Role.VALUE, name, array, is_named)))
        if node := self._inner_results.get(name):
            findings.append(Finding(_of_state(Role.VALUE, name, array, is_named), node))
        best = _first(findings)
        # A lookup in a quantized table reads the scales too, and cannot train them by itself.
        if scaled := [x for x, at in self.reads[name] if (x.kind, at) == ("DequantizeLinear", 1)]:
            return Finding(Role.SETTING, scaled[0])
        # Training it would change the statistic too.
        return next((x for x in findings if x.role is Role.MOVING), best)

    def of_read(self, read: Read, array: Array, *, is_named: bool = False) -> Finding:
        role, node = self._finding(read)
        if role is Role.WEIGHT and patterns.is_mixing_mask(array, is_left=not read.position):
            return Finding(Role.MASK, node)
        if role is Role.NORM and node and self._is_on_groups(node) and patterns.is_uniform(array):
            return Finding(Role.NUMBER, node)
        name = read.node.inputs[read.position]
        if node and (node.branches or node.kind in _RECURRENT):
            return Finding(_of_state(role, name, array, is_named), node)
        return Finding(_refined(role, name, array, is_named), node)

    def bias_of(self, product: Node) -> str | None:
        """The constant that is added to a product, by itself or by the next node."""
        if own := _own_bias(product):
            return own
        reads = [read for name in product.outputs for read in self.reads[name]]
        if len(reads) != 1 or reads[0].node.kind != "Add":
            return None
        return next((x for x in reads[0].node.inputs if x not in self._varying), None)

    def _follow_all(self, graph: Graph) -> None:
        for node in graph.nodes:
            for branch in node.branches:
                fixed = {k: x for k, x in _unchanged(node) if _name(k) not in self._varying}
                self._seen_as |= fixed
                self._varying.update(branch.inputs.keys() - fixed.values())
                self._inner_results |= dict.fromkeys(branch.outputs, node)
                self._follow_all(branch)
            self._follow(node)

    def _follow(self, node: Node) -> None:
        for position, name in enumerate(node.inputs):
            self.reads[name].append(Read(node, position))
        varying = [name for name in node.needs if name in self._varying]
        if varying and node.kind not in _MEASURES:
            self._varying.update(filter(None, node.outputs))
            if node.kind in _MOVES | _ARITHMETIC | {"Resize"} and self._raw.issuperset(varying):
                self._raw.update(node.outputs)

    def _waves_after(self, node: Node) -> set[str]:
        return {kind for name in node.outputs for kind in self._waves.get(name, ())}

    def _best(self, name: str) -> Finding:
        as_result = [Finding(Role.VALUE)] * (name in self._results)
        if node := self._inner_results.get(name):
            as_result.append(Finding(Role.VALUE, node))
        return _first([*map(self._finding, self.reads[name]), *as_result])

    def _finding(self, read: Read) -> Finding:
        node = read.node
        if self._needed.isdisjoint(node.outputs) or node.kind in _MEASURES:
            return Finding(Role.UNUSED)
        if read in self._seen_as:
            return self._best(self._seen_as[read])
        own = Finding(self._role(read), node)
        if not own.role.trains or not self._varying.isdisjoint(node.outputs):
            return own
        # The node makes another constant, and what becomes of that decides.
        later = _first([self._findings[name] for name in node.outputs if name in self._findings])
        if node.kind in _MOVES or not later.role.trains:
            return later
        return own if own.role not in _LOOSE else Finding(own.role, later.node)

    def _role(self, read: Read) -> Role:
        node, position = read
        if node.kind in ("Mul", "MatMul", "Einsum") and len(self._waves_after(node)) == 2:
            # A layer with a sine for its activation takes no cosine as well.
            return Role.SINUSOIDS
        if node.kind in ("Max", "Min"):
            # Where no input meets it, a parameter is being kept within limits.
            is_clamped = not position and self._varying.isdisjoint(node.outputs)
            return Role.VALUE if is_clamped else Role.LIMIT
        if (node.kind, position) == ("Gemm", 2) and node.attrs.get("beta") == 0:
            return Role.UNUSED
        if node.kind == "Einsum":
            return Role.WEIGHT
        if node.kind in _BY_POSITION:
            roles = _BY_POSITION[node.kind]
            return roles[position] if position < len(roles) else Role.SETTING
        if node.kind in ("Add", "Mul") and len(node.inputs) == 2:
            return self._role_beside(node, node.inputs[1 - position])
        if node.kind == "Cast" and node.attrs.get("to") not in FLOATS:
            return Role.SETTING
        takes_many = node.kind in ("Concat", "Sum", "Mean", *_LOOPS) or "." in node.kind
        return Role.VALUE if takes_many or not position else Role.SETTING

    def _role_beside(self, node: Node, other: str) -> Role:
        """That of the constant in an Add or a Mul."""
        maker, after = self._maker(other), self._readers(node)
        if other in self._raw and not self._before_layer.isdisjoint(node.outputs):
            return Role.NORMALISER
        if node.kind == "Mul" and maker and maker.kind in _QUANTIZED:
            return Role.SETTING
        if node.kind == "Mul":
            return Role.NORM if self._is_normalised(other) else Role.SCALE
        if maker and maker.kind in _PRODUCTS and not self._varying.issuperset(maker.inputs):
            is_only_bias = not _own_bias(maker) and len(self.reads[other]) == 1
            # A hard sigmoid begins with an addition too.
            if is_only_bias and after != {("Clip", 0)}:
                return Role.BIAS
        elif after and after <= {("Sqrt", 0), ("Reciprocal", 0), ("Log", 0), ("Div", 1)}:
            return Role.EPSILON
        is_scaled = maker and maker.kind == "Mul" and any(map(self._is_normalised, maker.inputs))
        return Role.NORM if is_scaled else Role.OFFSET

    def _is_on_groups(self, norm: Node) -> bool:
        """Exporters spell a group norm so, with its own weight and bias after the last Reshape."""
        before = self._maker(norm.inputs[0]) if norm.kind == "InstanceNormalization" else None
        return bool(before and before.kind == "Reshape" and self._readers(norm) == {("Reshape", 0)})

    def _is_normalised(self, name: str) -> bool:
        if (maker := self._maker(name)) is None or maker.kind not in ("Div", "Mul"):
            return maker is not None and maker.kind in _NORMS and len(maker.inputs) < 2
        factors = filter(None, map(self._maker, maker.inputs))
        return any(x.kind in ("Sqrt", "Reciprocal") for x in factors)

    def _maker(self, name: str) -> Node | None:
        """It sees through a Cast or an Identity."""
        node = self._makers.get(name)
        if node and node.kind in ("Cast", "Identity") and node.inputs:
            return self._makers.get(node.inputs[0])
        return node

    def _readers(self, node: Node) -> set[tuple[str, int]]:
        return {(x.node.kind, x.position) for name in node.outputs for x in self.reads[name]}


def _name(read: Read) -> str:
    return read.node.inputs[read.position]


def _with_inner_nodes(node: Node) -> Iterator[Node]:
    yield node
    for branch in node.branches:
        yield from branch.every_node()


def _unchanged(loop: Node) -> Iterator[tuple[Read, str]]:
    """The inputs of a Loop or a Scan that no turn changes, each with its name in the body."""
    if loop.kind not in _LOOPS or not isinstance(body := loop.attrs.get("body"), Graph):
        return
    names = list(body.inputs)
    if loop.kind == "Loop":
        unchanged = body.passed_on(2, 1, len(names))
    else:
        count = len(names) - loop.attrs.get("num_scan_inputs", 0)
        unchanged = {*body.passed_on(0, 0, count), *names[count:]}
    # They pair up from the end, since opset 8 has one more input in front.
    pairs = zip(reversed(range(len(loop.inputs))), reversed(names), strict=False)
    yield from ((Read(loop, position), name) for position, name in pairs if name in unchanged)


def _of_state(role: Role, name: str, array: Array, is_named: bool) -> Role:
    """For what a loop starts from or a branch gives, which is most often plain zeros."""
    if role is Role.VALUE and not is_named and patterns.is_uniform(array):
        return Role.START
    return _refined(role, name, array, is_named)


def _own_bias(product: Node) -> str:
    if product.attrs.get("beta") == 0:
        return ""
    roles = () if product.kind == "Einsum" else _BY_POSITION.get(product.kind, ())
    return next(
        (x for x, role in zip(product.inputs, roles, strict=False) if role is Role.BIAS), ""
    )


def _first(findings: list[Finding]) -> Finding:
    return min(findings, key=lambda x: _ORDER[x.role], default=Finding(Role.UNUSED))


def _refined(role: Role, name: str, array: Array, is_named: bool) -> Role:
    if role is Role.NORMALISER:
        # One number for each channel normalises. One for each position too is an embedding.
        is_embedding = sum(n > 1 for n in array.shape) > 1
        role = Role.OFFSET if is_embedding or _NAMED_AS_PARAMETER.search(name) else role
    if role is Role.NORM and not array.ndim:
        role = Role.SCALE
    if role in (*_LOOSE, Role.BIAS) and patterns.is_additive_mask(array):
        return Role.MASK
    if role in (*_LOOSE, Role.TABLE, Role.BIAS) and patterns.is_sinusoidal(array):
        return Role.SINUSOIDS
    if role not in _LOOSE:
        return role
    if _NAMED_AS_STATISTIC.search(name):
        return Role.STATISTIC
    if role is Role.SCALE and patterns.is_binary(array) and not patterns.is_uniform(array):
        return Role.MASK
    return role if array.size > 1 or is_named else Role.NUMBER
