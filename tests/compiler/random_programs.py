"""Seeded programs that use most of what the passes look for, in orders that nobody planned."""

import itertools

import numpy as np

from gradwire import constant, grad, ops, optim
from tests.reference import FLOATS

_UNARY = [ops.tanh, ops.sigmoid, ops.neg, ops.square, ops.gelu, ops.softplus, ops.erf, ops.sin]
_KINKED = [ops.relu, ops.abs, ops.floor, ops.relu6, ops.sqrt, ops.log]
_BINARY = [ops.add_v2, ops.sub, ops.mul, lambda x, y: x / (1 + y * y)]


class RandomProgram:
    """With `is_exact` it holds no sum, so the passes must keep every bit.

    Otherwise it holds nothing with a step or a kink, which would magnify a sum's rounding. The same
    seed with other `sizes` gives the same steps.
    """

    def __init__(self, client, seed, sizes, *, is_exact, values_seed=0):
        self._client, self._sizes, self._is_exact = client, sizes, is_exact
        self._choices, self._values = (
            np.random.default_rng(seed),
            np.random.default_rng(values_seed),
        )
        self.dtype = np.dtype(self._pick(["float32", "float32", *FLOATS]))
        self._names = (f"{seed}/{sizes}/{is_exact}/{number}" for number in itertools.count())
        self._inputs, self.variables = [], []
        # Each with its axes: a position among the sizes, or None for a length of 1.
        self._made = [self._input((0, 1, 2))]
        moves = [self._unary, self._binary, self._binary, self._view, self._transpose, self._cast]
        moves += [self._slice, self._concat, self._add_n]
        if is_exact:
            moves += [self._quantize, self._quantize, self._mask, self._select]
        else:
            moves += [self._reduce, self._norm, self._product, self._softmax, self._attention]
        for _ in range(self._choices.integers(4, 14)):
            self._made.append(self._pick(moves)(*self._recent()))

    def results(self):
        fetched = [self._made[-1][0], self._pick(self._made)[0]]
        if self._is_exact:
            return fetched, [x.assign(ops.tanh(x) * 0.5) for x in self.variables]
        every = [ops.sum(ops.reshape(ops.sin(x), [-1]), 0) for x, _ in self._made[-3:]]
        every += [ops.sum(ops.reshape(x, [-1]), 0) * 0.01 for x in self._inputs]
        loss = ops.add_n(every)
        update = (
            optim.SGD(0.01, momentum=0.5).minimize(loss, self.variables) if self.variables else []
        )
        return [*fetched, *grad(loss, self._inputs)], update

    def _pick(self, options):
        return options[self._choices.integers(len(options))]

    def _recent(self):
        return self._made[-1] if self._choices.random() < 0.7 else self._pick(self._made)

    def _shape(self, axes):
        return [1 if axis is None else self._sizes[axis] for axis in axes]

    def _input(self, axes):
        values = self._values.standard_normal(self._shape(axes)).astype(self.dtype)
        if self._choices.random() < 0.3:
            self.variables.append(x := self._client.variable(next(self._names), values))
        else:
            x = constant(values)
        self._inputs.append(x)
        return x, tuple(axes)

    def _partner(self, axes):
        """One that broadcasts to those axes, and is new unless an earlier one will do."""
        fitting = [
            x
            for x, own in self._made
            if len(own) <= len(axes)
            and all(a in (b, None) for a, b in zip(own[::-1], axes[::-1], strict=False))
        ]
        if self._choices.random() < 0.5:
            return self._pick(fitting)
        last = axes[self._choices.integers(len(axes) + 1) :]
        return self._input([axis if self._choices.random() < 0.7 else None for axis in last])[0]

    def _unary(self, x, axes):
        return self._pick(_UNARY + _KINKED * self._is_exact)(x), axes

    def _binary(self, x, axes):
        operands = [x, self._partner(axes)][:: self._pick([1, -1])]
        return self._pick(_BINARY + [ops.maximum] * self._is_exact)(*operands), axes

    def _add_n(self, x, axes):
        return ops.add_n([x, ops.broadcast_to(self._partner(axes), ops.shape(x)), x]), axes

    def _select(self, x, axes):
        return ops.select_v2(x > self._partner(axes), x, self._partner(axes)), axes

    def _view(self, x, axes):
        return ops.reshape(ops.tanh(ops.reshape(x, [-1])), ops.shape(x)), axes

    def _transpose(self, x, axes):
        order = self._choices.permutation(3).tolist()
        return ops.transpose(x, order), tuple(axes[at] for at in order)

    def _cast(self, x, axes):
        others = FLOATS if self._is_exact else ["float64", self.dtype]
        return ops.cast(ops.cast(x, np.dtype(self._pick(others))) * 0.7, self.dtype), axes

    def _slice(self, x, axes):
        return x[:, ::-1], axes

    def _concat(self, x, axes):
        return ops.concat_v2([-x[..., 2:], x[..., :2]], 2), axes

    def _quantize(self, x, axes):
        options = {"range_given": self._pick([False, True, True]), "num_bits": self._pick([4, 8])}
        op = self._pick([getattr(ops, f"quantize_and_dequantize_v{n}") for n in (2, 3, 4)])
        return op(x, **self._ranges(axes), **options), axes

    def _mask(self, x, axes):
        g = ops.broadcast_to(self._partner(axes), ops.shape(x))
        return ops.quantize_and_dequantize_v4_grad(g, x, **self._ranges(axes))[0], axes

    def _ranges(self, axes):
        if (axis := self._pick([-1, -1, -1, 0, 1, 2])) < 0 and self._pick([0, 1]):
            return {"input_min": -1.5, "input_max": 1.25}
        high = ops.abs(self._input(axes[axis : axis + 1] if axis >= 0 else ())[0]) + 0.25
        return {"input_min": high * -0.75, "input_max": high, "axis": axis}

    def _reduce(self, x, axes):
        chosen = self._pick([[2], [2], [0], [0, 1], [1], [1, 2], [0, 1, 2]])
        # The sine of a total in the thousands would magnify its last bit past any tolerance.
        total = ops.sum(x, chosen, keep_dims=True) * 0.125 ** len(chosen)
        if self._choices.random() < 0.5:
            return x - total, axes
        return total, tuple(None if at in chosen else axis for at, axis in enumerate(axes))

    def _norm(self, x, axes):
        if self._choices.random() < 0.5:
            x = x - ops.mean(x, [2], keep_dims=True)
        scaled = x / ops.sqrt(ops.mean(x**2, [2], keep_dims=True) + 0.1)
        return scaled * self._input(axes[2:])[0] + self._input(axes[2:])[0], axes

    def _softmax(self, x, axes):
        return ops.softmax(x), axes

    def _product(self, x, axes):
        other = self._pick([0, 1, 2])
        weights = self._input((axes[2], other))[0]
        return ops.tanh(ops.batch_mat_mul_v2(x, weights) * 0.25 + self._input([other])[0]), (
            *axes[:2],
            other,
        )

    def _attention(self, x, axes):
        keys, values = (self._input((axes[0], 1, axes[2]))[0] for _ in range(2))
        scores = ops.batch_mat_mul_v2(x, ops.transpose(keys, [0, 2, 1])) * 0.25
        if self._choices.random() < 0.5:
            scores += ops.stop_gradient(self._input((axes[1], 1))[0])
        return ops.batch_mat_mul_v2(ops.softmax(scores), values), axes
