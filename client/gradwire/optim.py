"""Optimizers with the formulas of `torch.optim`. Like the ops, they do no I/O.

Each gives an update, which `Client.run` or a function applies on the server in one pass. Its state
lives there too, in variables named like `NAME/adam/exp_avg`, which are made on first use.
"""

import numbers
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from gradwire._graph import rule_kit
from gradwire._graph.builders import SparseGradient
from gradwire._graph.grad import for_training, trainable_under, value_of
from gradwire._graph.keys import is_keyed, to_keys
from gradwire._graph.nodes import Expression, Output, Stored, Target, Update
from gradwire._graph.operands import Operand, to_expression, to_indices
from gradwire._graph.updates import require_like
from gradwire._shared.declarations import OPS
from gradwire._shared.declarations.optimizers import STATEFUL, STEP, require_settings
from gradwire._shared.declarations.spec import require
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.structure import leaves
from gradwire._shared.tensors import FLOAT32, FLOAT64, FLOATS, INT64, compute_dtype, dtype_names

__all__ = ["SGD", "Adagrad", "Adam", "AdamW"]


class _Optimizer:
    def __init__(
        self, name: str | None, lr: Operand, attrs: dict[str, Any], first_state: float = 0.0
    ) -> None:
        """`name` is that of its state, if it has any."""
        self._label, self._name, self._attrs = type(self).__name__, name, attrs
        self._op = OPS["SgdUpdate"] if name is None else STATEFUL[name]
        self._lr, self._first_state = lr, first_state
        self._require_numbers(
            {k: x for k, x in attrs.items() if k not in ("nesterov", "decoupled")}
        )
        if not isinstance(lr, Expression):
            self._require_numbers({"lr": lr})

    def minimize(self, loss: Expression, variables: Any = None) -> Update:
        """One step down the gradient of `loss`, or of its sum if it is not a scalar.

        `variables` is any nesting of them. The default is every trainable one that the loss depends
        on, other than through StopGradient. Of a table that is only looked up in, only the rows
        that were read change.
        """
        label = f"{self._label}.minimize"
        loss = to_expression(f"{label}: loss", loss)
        require(loss.dtype in FLOATS, f"{label}: loss", loss, dtype_names(FLOATS))
        chosen = trainable_under(loss) if variables is None else leaves(variables)
        if not chosen:
            raise InvalidArgumentError(f"{label}: the loss depends on no trainable variable")
        for variable in chosen:
            _require_variable(label, variable)
        chosen = list({variable.name: variable for variable in chosen}.values())
        return self.apply(for_training(label, loss, chosen), chosen)

    def apply(self, gradients: Any, variables: Any) -> Update:
        """One step, for two structures of one shape.

        A gradient may be a sparse pair of rows and their indices. Repeated indices are summed.
        A variable that is listed twice takes one step, and must have one gradient at both places.
        """
        return self._apply(gradients, variables, None)

    def _apply(self, gradients: Any, variables: Any, enabled: Expression | None) -> Update:
        """If `enabled` is 0, the update changes nothing."""
        label = f"{self._label}.apply"
        pairs = _each_once(label, _paired(label, gradients, variables))
        require(pairs, f"{label}: variables", variables, "at least one")
        is_double = any(variable.dtype == FLOAT64 for _, variable in pairs)
        lr = float(self._lr) if isinstance(self._lr, numbers.Real) else self._lr
        rate = to_expression(f"{self._label}: lr", lr, FLOAT64 if is_double else FLOAT32)
        targets: list[Target] = []
        values: list[Expression] = []
        for gradient, variable in pairs:
            state, wide = self._state_of(variable), compute_dtype(variable.dtype)
            rows, indices = _rows_and_indices(label, gradient, variable)
            update = rule_kit.named(self._op.name)
            rate_here = rule_kit.as_dtype(rate, wide)
            options = {"indices": indices, "enabled": enabled, **self._attrs}
            values += leaves(update(variable, *state, rate_here, rows, **options))
            targets += [variable._target(), *(x._target("MODE_CREATE_OR_REPLACE") for x in state)]
        return Update(targets, values)._for_user()

    def _is_like(self, other: "_Optimizer") -> bool:
        def settings(x: _Optimizer) -> tuple[Any, ...]:
            # In a set, expressions compare by identity.
            rate = {value_of(x._lr)} if isinstance(x._lr, Expression) else x._lr
            return x._op.name, x._attrs, x._first_state, isinstance(x._lr, Expression), rate

        return settings(self) == settings(other)

    def _state_of(self, variable: Stored) -> list[Stored]:
        wide = compute_dtype(variable.dtype), variable.shape
        return [
            Stored(
                f"{variable.name}/{self._name}/{input.name}",
                *((INT64, ()) if input is STEP else wide),
                variable._epoch,
                if_missing=self._first_state,
            )
            for input in self._op.inputs[1 : self._op.updates]
        ]

    def _require_numbers(self, settings: dict[str, Any]) -> None:
        try:
            for name, value in settings.items():
                require(isinstance(value, numbers.Real), name, value, "a number")
            require_settings(settings)
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"{self._label}: {error}") from None

    def __repr__(self) -> str:
        return f"<gradwire.optim.{self._label} lr={self._lr!r}>"


class SGD(_Optimizer):
    """Gradient descent, with momentum if that is not 0. `lr` may be an expression."""

    def __init__(
        self, lr: Operand, momentum: float = 0, nesterov: bool = False, weight_decay: float = 0
    ) -> None:
        require(momentum or not nesterov, "SGD: momentum", momentum, "more than 0 with nesterov")
        velocity = {"momentum": momentum, "nesterov": nesterov} if momentum != 0 else {}
        super().__init__(
            "sgd" if velocity else None, lr, {"weight_decay": weight_decay, **velocity}
        )


class Adagrad(_Optimizer):
    """Divides each step by the root of the sum of all squared gradients so far."""

    def __init__(
        self, lr: Operand, initial_accumulator_value: float = 0, eps: float = 1e-10
    ) -> None:
        super().__init__("adagrad", lr, {"eps": eps}, initial_accumulator_value)
        self._require_numbers({"initial_accumulator_value": initial_accumulator_value})


class Adam(_Optimizer):
    """Steps along the moving mean of the gradient, over the root of that of its square."""

    def __init__(
        self,
        lr: Operand,
        betas: Sequence[float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
    ) -> None:
        super().__init__("adam", lr, _adam_attrs("Adam", betas, eps, weight_decay))


class AdamW(_Optimizer):
    """Adam, with weights that shrink by `lr * weight_decay` apart from their gradient."""

    def __init__(
        self,
        lr: Operand,
        betas: Sequence[float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
    ) -> None:
        attrs = _adam_attrs("AdamW", betas, eps, weight_decay)
        super().__init__("adamw", lr, {**attrs, "decoupled": True})


def _adam_attrs(label: str, betas: Any, eps: float, weight_decay: float) -> dict[str, Any]:
    is_pair = isinstance(betas, (tuple, list)) and len(betas) == 2
    require(is_pair, f"{label}: betas", betas, "two numbers")
    return {"beta1": betas[0], "beta2": betas[1], "eps": eps, "weight_decay": weight_decay}


def _require_variable(label: str, variable: object) -> None:
    is_float = isinstance(variable, Stored) and variable.dtype in FLOATS
    require(is_float, f"{label}: one of variables", variable, "a gradwire.Variable of floats")


def _paired(label: str, gradients: Any, variables: Any) -> Iterator[tuple[Any, Stored]]:
    if isinstance(variables, dict):
        is_alike = isinstance(gradients, dict) and gradients.keys() == variables.keys()
        keys: Any = variables
    elif isinstance(variables, (list, tuple)):
        is_alike = isinstance(gradients, (list, tuple)) and len(gradients) == len(variables)
        keys = range(len(variables))
    else:
        _require_variable(label, variables)
        yield gradients, variables
        return
    require(is_alike, f"{label}: gradients", gradients, f"the structure of {variables!r:.100}")
    for key in keys:
        yield from _paired(label, gradients[key], variables[key])


def _each_once(label: str, pairs: Iterable[tuple[Any, Stored]]) -> list[tuple[Any, Stored]]:
    found: dict[str, tuple[Any, Stored]] = {}
    for gradient, variable in pairs:
        first = found.setdefault(variable.name, (gradient, variable))[0]
        if first is not gradient and not _is_same(first, gradient):
            raise InvalidArgumentError(
                f"{label}: {variable.name!r} is listed twice with different gradients, expected "
                "its whole gradient at each place; or list it once"
            )
    return list(found.values())


def _is_same(a: Any, b: Any) -> bool:
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(_is_same, a, b))
    if isinstance(a, Expression) and isinstance(b, Expression):
        return len({value_of(to_expression("a gradient", x)) for x in (a, b)}) == 1
    has_expression = any(isinstance(x, Expression) for x in leaves([a, b]))
    return not has_expression and np.array_equal(a, b)


def _rows_and_indices(label: str, gradient: Any, variable: Stored) -> tuple[Expression, Any]:
    label = f"{label}: the gradient for {variable.name!r}"
    is_pair = isinstance(gradient, tuple) and len(gradient) == 2
    if not is_pair or isinstance(gradient[0], numbers.Real):
        require(not is_keyed(variable), label, gradient, "a pair of rows and their keys")
        return require_like(label, gradient, variable.dtype, variable.shape), None
    require(variable.shape, label, "a sparse pair", "a scalar")
    rows = require_like(label, gradient[0], variable.dtype, (None, *variable.shape[1:]))
    indices = (to_keys if is_keyed(variable) else to_indices)(f"{label}: indices", gradient[1])
    if isinstance(indices, Output) and indices.step.op.result_type == SparseGradient.__name__:
        return rows, indices
    return rule_kit.summed_rows(rows, indices, rule_kit.rows(variable))
