"""Effects for values that JAX must not compute again, since it could get others.

`jax.checkpoint` saves whatever has an effect, and XLA merges none of it. Only JAX's private lists
can allow a new kind of effect.
"""

from functools import partial
from typing import Any

import jax
import numpy as np
from jax.experimental import io_callback
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from gradwire._adapters.private_parts import find

_Effect = find("jax._src.effects:Effect")


class _ReadsVariables(_Effect):  # type: ignore[misc, valid-type]
    pass


class _DrawsSeed(_Effect):  # type: ignore[misc, valid-type]
    """Not allowed in loops, since JAX would move it out of one and repeat its mask."""

    def __repr__(self) -> str:
        # JAX's error shows this.
        return (
            "remote: a dropout with no seed; make its seed an argument of fn, and pass it "
            "jax.random.key_data(key)"
        )


find("jax._src.effects:control_flow_allowed_effects").add_type(_ReadsVariables)
for _list in "lowerable_effects", "custom_derivatives_allowed_effects", "remat_allowed_effects":
    for _effect in _ReadsVariables, _DrawsSeed:
        find(f"jax._src.effects:{_list}").add_type(_effect)
READS, _DRAWS = {_ReadsVariables()}, {_DrawsSeed()}


def fresh_seed() -> Any:
    """Another at each run of compiled code, and for each element under `vmap`."""
    return _seed.bind(shape=(2,))


def _drawn(shape: tuple[int, ...]) -> Any:
    return np.random.default_rng().integers(2**31, size=shape, dtype=np.int32)


def _drawn_by_callback(shape: tuple[int, ...]) -> Any:
    return io_callback(partial(_drawn, shape), jax.ShapeDtypeStruct(shape, np.int32))


def _drawn_for_each(axis: Any, *_: Any, shape: tuple[int, ...]) -> tuple[Any, int]:
    return _seed.bind(shape=(axis.size, *shape)), 0


_seed = Primitive("gradwire_seed")
_seed.def_impl(_drawn)
_seed.def_effectful_abstract_eval(lambda shape: (jax.core.ShapedArray(shape, np.int32), _DRAWS))
mlir.register_lowering(_seed, mlir.lower_fun(_drawn_by_callback, multiple_results=False))
batching.fancy_primitive_batchers[_seed] = _drawn_for_each
