"""TensorFlow's ops, under the names, argument order and defaults of `tf.raw_ops`.

Each function builds an expression and does no I/O. An input is an expression, a `RemoteTensor`, a
list that holds expressions, or anything that `numpy.asarray` takes. Numbers take the dtype that the
op needs; an array of the wrong dtype is refused, not cast.
"""

from typing import TYPE_CHECKING

from gradwire._graph.builders import *  # noqa: F403
from gradwire._numpy.near_misses import missing_builder as _missing_builder

# A type checker would otherwise take every name for a builder's.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        raise _missing_builder(name)


del TYPE_CHECKING
