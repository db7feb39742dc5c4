"""A published model's `jvp` and `jacobian`."""

from functools import cached_property

from gradwire._graph import builders as ops
from gradwire._graph import rule_kit
from gradwire._graph.forward import push_forward
from gradwire._graph.grad import value_of
from gradwire._graph.jacobians import jacobian
from gradwire._graph.nodes import Expression, Placeholder, in_order
from gradwire._onnx.functions import Functions, Traced
from gradwire._onnx.model import checked
from gradwire._onnx.parameters import Input
from gradwire._onnx.tensors import vector
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import FLOATS

DERIVATIVES = ("jvp", "jacobian")


class Derivatives(Functions):
    """Has a method for each of `DERIVATIVES` too, which need some `float_inputs`."""

    @cached_property
    def float_inputs(self) -> dict[str, Expression]:
        return {name: x for name, x in self._required.items() if x.dtype in FLOATS}

    def jvp(self) -> Traced:
        tangents, seeds = {}, []
        for name, x in self.float_inputs.items():
            if (own := f"tangent/{name}") in self._inputs:
                raise InvalidArgumentError(f"the model has an input {own!r:.100} of its own")
            given, dims = Placeholder(x.dtype, [None] * rule_kit.rank(x)), vector(rule_kit.dims(x))
            tangents[own] = Input(given)
            seeds.append((x, ops.require_shape(given, dims, label=f"the input {own!a:.300}")))
        outputs = {name: y for name, y in self._outputs.items() if y.dtype in FLOATS}
        pairs = zip(outputs.items(), push_forward(list(outputs.values()), seeds), strict=True)
        results = {
            f"tangent/{name}": rule_kit.zeros_like(y) if tangent is None else tangent
            for (name, y), tangent in pairs
        }
        return self._traced(tangents, results)

    def jacobian(self) -> Traced:
        # With the file's sizes it can often choose a mode now, and need not build both.
        inputs = {
            name: checked(f"the input {name!a:.300}", x, *self._model._graph.inputs[name])
            for name, x in self.float_inputs.items()
        }
        output = self._output_in(self._outputs_for(self._values | inputs))
        reached = set(map(value_of, in_order([output])))
        read = {name: x for name, x in inputs.items() if value_of(x) in reached}
        found = jacobian(output, read) if read else {}
        results = {
            f"jacobian/{name}": found[name] if name in read else _zero_jacobian(output, x)
            for name, x in inputs.items()
        }
        return self._traced({}, results)


def _zero_jacobian(output: Expression, x: Expression) -> Expression:
    return ops.fill(vector([*rule_kit.dims(output), *rule_kit.dims(x)]), x.dtype.type(0))
