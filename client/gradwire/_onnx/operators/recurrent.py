"""RNN, GRU and LSTM: a scan over time for each direction.

The inputs' products for all times are one product before the loop, so a turn has only the
state's product, and elementwise steps on slices of it.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from gradwire._graph import builders as ops
from gradwire._graph.nodes import Expression
from gradwire._graph.rule_kit import product
from gradwire._graph.scanning import scan
from gradwire._onnx.operators.elementwise import clipped
from gradwire._onnx.operators.shapes import checked, places_up_to, with_length, with_shape
from gradwire._onnx.operators.table import OPERATORS, Flag, Takes, operator
from gradwire._onnx.tensors import Tensor, vector
from gradwire._shared.declarations.spec import require
from gradwire._shared.tensors import FLOATS, INT64, compute_dtype, dtype_names

_Direction = Literal["bidirectional", "forward", "reverse"]
_Activation = Callable[[Expression], Expression]
# From the states and the input's share of the gates, to the next states. The first is the output.
_Cell = Callable[[list[Expression], Expression], list[Expression]]


def _like(kind: str) -> Callable[..., Expression]:
    return lambda x, **attrs: OPERATORS[kind].rule(x, **attrs)


# Each with the default of every number that it takes, or None if it has no default.
_ACTIVATIONS: dict[str, tuple[Callable[..., Expression], dict[str, float | None]]] = {
    "Affine": (lambda x, alpha, beta: alpha * x + beta, {"alpha": 1.0, "beta": 0.0}),
    "Elu": (_like("Elu"), {"alpha": 1.0}),
    "HardSigmoid": (_like("HardSigmoid"), {"alpha": 0.2, "beta": 0.5}),
    "LeakyRelu": (_like("LeakyRelu"), {"alpha": 0.01}),
    "Relu": (ops.relu, {}),
    "ScaledTanh": (
        lambda x, alpha, beta: alpha * ops.tanh(beta * x),
        {"alpha": None, "beta": None},
    ),
    "Sigmoid": (ops.sigmoid, {}),
    "Softplus": (ops.softplus, {}),
    "Softsign": (ops.softsign, {}),
    "Tanh": (ops.tanh, {}),
    "ThresholdedRelu": (lambda x, alpha: ops.select_v2(x > alpha, x, 0), {"alpha": 1.0}),
}


def _activations(
    names: Sequence[Any], alphas: Sequence[float], betas: Sequence[float]
) -> Iterator[_Activation]:
    """Only a function that has an alpha or a beta uses one up."""
    known = {name.lower(): x for name, x in _ACTIVATIONS.items()}
    left = {"alpha": iter(alphas), "beta": iter(betas)}
    for name in (x.decode(errors="replace") if isinstance(x, bytes) else x for x in names):
        require(name.lower() in known, "an activation", name, f"one of {', '.join(_ACTIVATIONS)}")
        function, defaults = known[name.lower()]
        numbers = {key: next(left[key], default) for key, default in defaults.items()}
        for key, number in numbers.items():
            require(number is not None, f"activation_{key}", "too short", f"a number for {name}")
        yield partial(function, **numbers)


@dataclass
class _Layer:
    """What the three operators share. A `side` is the number of a direction."""

    x: Tensor
    w: Tensor
    r: Tensor
    b: Tensor | None
    lengths: Tensor | None
    gates: int
    direction: _Direction
    hidden_size: int | None
    layout: int
    clip: float | None

    def __post_init__(self) -> None:
        require(self.x.dtype in FLOATS, "the dtype of X", self.x.dtype.name, dtype_names(FLOATS))
        for name, tensor in ("X", self.x), ("W", self.w), ("R", self.r):
            require(tensor.rank == 3, f"the rank of {name}", tensor.rank, "3")
        size = self.hidden_size
        require(size is None or size > 0, "hidden_size", size, "1 or more")
        require(self.clip is None or self.clip > 0, "clip", self.clip, "a number above 0")
        self.sides = 2 if self.direction == "bidirectional" else 1
        self.size = self.r.dims[2] if size is None else size
        self.width = product([self.gates, self.size])
        self._order = (1, 0, 2) if self.layout else (0, 1, 2)
        self._times, self._batch = (self.x.dims[axis] for axis in self._order[:2])

    def functions(
        self, names: Sequence[Any], usual: list[str], alphas: Any, betas: Any
    ) -> list[list[_Activation]]:
        """For each side."""
        count = len(usual)
        names = names or usual * self.sides
        require(len(names) == count * self.sides, "activations", names, f"{count} a direction")
        found = list(_activations(names, alphas, betas))
        return [found[side * count :][:count] for side in range(self.sides)]

    def of_side(self, name: str, x: Tensor, side: int, *dims: Any, axis: int = 0) -> Expression:
        """In float32 if the layer has 16 bits, so that no turn rounds the state."""
        require(x.dtype == self.x.dtype, f"the dtype of {name}", x.dtype.name, "that of X")
        whole = with_shape(x.widened, [*dims[:axis], self.sides, *dims[axis:]], name)
        return (
            ops.squeeze(whole, axis=[axis])
            if self.sides == 1
            else whole[(*[slice(None)] * axis, side)]
        )

    def recurrence(self, side: int) -> Expression:
        return self.of_side("R", self.r, side, self.width, self.size)

    def biases(self, side: int) -> tuple[Expression, Expression] | None:
        """Of the input's product, and of the state's."""
        if self.b is None:
            return None
        both = self.of_side("B", self.b, side, 2 * self.width)
        return both[: self.width], both[self.width :]

    def bias(self, side: int) -> Expression | None:
        return None if (pair := self.biases(side)) is None else pair[0] + pair[1]

    def gate(self, gates: Expression, number: int) -> Expression:
        return gates[..., number * self.size : (number + 1) * self.size]

    def bounded(self, x: Expression) -> Expression:
        return x if self.clip is None else clipped(x, -self.clip, self.clip)

    def run(
        self,
        cell_of: Callable[[int], tuple[_Cell, Expression | None]],
        starts: dict[str, Tensor | None],
    ) -> list[Tensor]:
        """`cell_of` gives a side's cell, and the bias that joins the input's product."""
        features = self.w.dims[2]
        x, is_real = with_length(self.x.widened, 2, features, "X").arranged(self._order), None
        if self.lengths is not None:
            ends = checked(
                with_shape(self.lengths, [self._batch], "sequence_lens"), self._times + 1
            )
            is_real = ops.expand_dims(places_up_to(self._times)[:, None] < ends, -1)
            # The padding may hold anything, and a NaN there would reach the gradients.
            x = ops.select_v2(is_real, x, 0)
        rows = ops.reshape(x, vector([product([self._times, self._batch]), features]))
        found = []
        for side in range(self.sides):
            cell, bias = cell_of(side)
            matrix = self.of_side("W", self.w, side, self.width, features)
            shares = ops.mat_mul(rows, matrix, transpose_b=True)
            # The bias comes first, so that it is ready when the product can add it.
            shares = shares if bias is None else bias + shares
            shares = ops.reshape(shares, vector([self._times, self._batch, self.width]))
            states = [self._start(name, start, side) for name, start in starts.items()]
            is_reversed = side == 1 or self.direction == "reverse"
            found.append(_over_time(cell, states, shares, is_real, is_reversed))
        y, *lasts = zip(*found, strict=True)
        results = [Tensor(_stacked(y, 2), (1, 0, 2, 3) if self.layout else (0, 2, 1, 3))]
        results += [Tensor(_stacked(x, 0), self._order) for x in lasts]
        return [x.rounded(self.x.dtype) for x in results]

    def _start(self, name: str, given: Tensor | None, side: int) -> Expression:
        if given is None:
            return ops.fill(vector([self._batch, self.size]), compute_dtype(self.x.dtype).type(0))
        return self.of_side(name, given, side, self._batch, self.size, axis=self.layout)


def _over_time(
    cell: _Cell,
    starts: list[Expression],
    shares: Expression,
    is_real: Expression | None,
    is_reversed: bool,
) -> list[Expression]:
    """The output at every time, and the last states."""

    def turn(states: list[Expression], given: list[Expression]) -> tuple[Any, Expression]:
        after = cell(states, given[0])
        if is_real is not None:
            after = [ops.select_v2(given[1], *pair) for pair in zip(after, states, strict=True)]
        return after, after[0]

    if is_real is None:
        lasts, y = scan(turn, starts, [shares], reverse=is_reversed)
        return [y, *lasts]
    lasts, y = scan(turn, starts, [shares, is_real], reverse=is_reversed)
    # As in ONNX Runtime, a sequence of no length ends in zeros, and not in its first state.
    has_any = ops.sum(ops.cast(is_real, INT64), 0) > 0
    return [ops.select_v2(is_real, y, 0), *(ops.select_v2(has_any, x, 0) for x in lasts)]


def _stacked(parts: Sequence[Expression], axis: int) -> Expression:
    return ops.pack(list(parts), axis=axis) if parts[1:] else ops.expand_dims(parts[0], axis)


def _product(state: Expression, matrix: Expression) -> Expression:
    return ops.mat_mul(state, matrix, transpose_b=True)


@operator("RNN", Takes.TENSORS)
def _rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[bytes] = (),
    clip: float | None = None,
    direction: _Direction = "forward",
    hidden_size: int | None = None,
    layout: Flag = 0,
) -> list[Tensor]:
    layer = _Layer(x, w, r, b, lengths, 1, direction, hidden_size, layout, clip)
    # ONNX's own default has two, also for one direction.
    names = activations[: layer.sides] if len(activations) == 2 else activations
    functions = layer.functions(names, ["Tanh"], activation_alpha, activation_beta)

    def cell_of(side: int) -> tuple[_Cell, Expression | None]:
        (f,), matrix = functions[side], layer.recurrence(side)

        def cell(states: list[Expression], share: Expression) -> list[Expression]:
            return [f(layer.bounded(share + _product(states[0], matrix)))]

        return cell, layer.bias(side)

    return layer.run(cell_of, {"initial_h": initial_h})


@operator("GRU", Takes.TENSORS)
def _gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[bytes] = (),
    clip: float | None = None,
    direction: _Direction = "forward",
    hidden_size: int | None = None,
    layout: Flag = 0,
    linear_before_reset: int = 0,
) -> list[Tensor]:
    layer = _Layer(x, w, r, b, lengths, 3, direction, hidden_size, layout, clip)
    functions = layer.functions(activations, ["Sigmoid", "Tanh"], activation_alpha, activation_beta)

    def cell_of(side: int) -> tuple[_Cell, Expression | None]:
        (f, g), matrix, split = functions[side], layer.recurrence(side), 2 * layer.size
        outer, inner = layer.bias(side), None
        if linear_before_reset:
            outer, inner = layer.biases(side) or (None, None)
        else:
            # The candidate's product must wait for the reset gate.
            matrix, late = matrix[:split], matrix[split:]

        def cell(states: list[Expression], share: Expression) -> list[Expression]:
            own = _product(h := states[0], matrix)
            own = own if inner is None else own + inner
            update, reset = (
                f(layer.bounded(layer.gate(share, n) + layer.gate(own, n))) for n in range(2)
            )
            kept = reset * layer.gate(own, 2) if linear_before_reset else _product(reset * h, late)
            candidate = g(layer.bounded(layer.gate(share, 2) + kept))
            return [(1 - update) * candidate + update * h]

        return cell, outer

    return layer.run(cell_of, {"initial_h": initial_h})


@operator("LSTM", Takes.TENSORS)
def _lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    p: Tensor | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[bytes] = (),
    clip: float | None = None,
    direction: _Direction = "forward",
    hidden_size: int | None = None,
    input_forget: Flag = 0,
    layout: Flag = 0,
) -> list[Tensor]:
    layer = _Layer(x, w, r, b, lengths, 4, direction, hidden_size, layout, clip)
    usual = ["Sigmoid", "Tanh", "Tanh"]
    functions = layer.functions(activations, usual, activation_alpha, activation_beta)

    def cell_of(side: int) -> tuple[_Cell, Expression | None]:
        (f, g, h), matrix = functions[side], layer.recurrence(side)
        peepholes = None if p is None else layer.of_side("P", p, side, 3 * layer.size)

        def cell(states: list[Expression], share: Expression) -> list[Expression]:
            gates, old = share + _product(states[0], matrix), states[1]

            def opening(number: int, seen: Expression) -> Expression:
                total = layer.gate(gates, number)
                if peepholes is not None:
                    total = total + layer.gate(peepholes, number) * seen
                return f(layer.bounded(total))

            # ONNX's order is input, output, forget, cell.
            admitted = opening(0, old)
            kept = 1 - admitted if input_forget else opening(2, old)
            new = kept * old + admitted * g(layer.bounded(layer.gate(gates, 3)))
            return [opening(1, new) * h(new), new]

        return cell, layer.bias(side)

    return layer.run(cell_of, {"initial_h": initial_h, "initial_c": initial_c})
