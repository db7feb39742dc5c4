"""TensorFlow's ops, under the names, argument order and defaults of `tf.raw_ops`.

Each function builds an expression and does no I/O. An input is an expression, a `RemoteTensor`, a
list that holds expressions, or anything that `numpy.asarray` takes. Numbers take the dtype that the
op needs; an array of the wrong dtype is refused, not cast.
"""

from gradwire._graph.builders import *  # noqa: F403
