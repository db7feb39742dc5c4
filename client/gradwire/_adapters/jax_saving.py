"""Values that `jax.checkpoint` saves, since computing them again could give others.

It saves whatever has an effect. Only JAX's private lists can allow a new kind of effect.
"""

from typing import Any

from jax._src import effects
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir


class _ReadsVariables(effects.Effect):  # type: ignore[misc]
    pass


for _allowed in (
    effects.lowerable_effects,
    effects.control_flow_allowed_effects,
    effects.custom_derivatives_allowed_effects,
    effects.remat_allowed_effects,
):
    _allowed.add_type(_ReadsVariables)

_EFFECTS = {_ReadsVariables()}
_saved = Primitive("gradwire_saved")
_saved.multiple_results = True
_saved.def_impl(lambda *values: values)
_saved.def_effectful_abstract_eval(lambda *values: (values, _EFFECTS))
mlir.register_lowering(_saved, lambda _, *values: values)
batching.primitive_batchers[_saved] = lambda values, axes: (_saved.bind(*values), axes)


def saved(values: list[Any]) -> list[Any]:
    return list(_saved.bind(*values))
