"""Assignments to variables."""

from typing import Any

from gradwire._graph import builders
from gradwire._graph.inference import known_shape
from gradwire._graph.nodes import Expression, Stored, Update
from gradwire._graph.operands import Operand, to_expression
from gradwire._shared.declarations.spec import PartialShape, shapes_agree
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import DType


class Assignable(Stored):
    __slots__ = ()

    def assign(self, value: Operand) -> Update:
        """An update that gives it this value, of its own dtype and shape."""
        return Update([self._target()], [self._like("assign", value)])._for_user()

    def assign_add(self, value: Operand) -> Update:
        """An update that adds this value, of its own dtype and shape."""
        term = self._like("assign_add", value)
        if self.dtype.itemsize == 2:
            # As an optimizer's step, it adds up in the variable's float32 copy.
            return self.assign(builders.sgd_update(self, -1.0, term))
        return self.assign(builders.add_n([self, term]))

    def _like(self, method: str, value: Operand) -> Expression:
        return require_like(f"{method}: the value for {self.name!r}", value, self.dtype, self.shape)


def require_like(label: str, value: Any, dtype: DType, shape: PartialShape) -> Expression:
    """As far as is known before the run. Numbers take the dtype."""
    expression = to_expression(label, value, dtype)
    came = known_shape(expression)
    came = shape if came is None else came
    if expression.dtype != dtype or not shapes_agree(came, shape):
        raise InvalidArgumentError(
            f"{label} is {expression.dtype.name}{list(came)}, "
            f"expected {dtype.name}{list(shape)} like the variable"
        )
    return expression
