"""TensorFlow's ops, under the names, argument order and defaults of `tf.raw_ops`.

Each function builds an expression and does no I/O. An input is an expression, a `RemoteTensor`, or
anything that `numpy.asarray` takes. Python numbers take the dtype that the op needs; an array of
the wrong dtype is refused, not cast.
"""

# Each family lists its builders in its own __all__.
from gradwire.ops._add import *  # noqa: F403
from gradwire.ops._lrn import *  # noqa: F403
from gradwire.ops._quantize import *  # noqa: F403
from gradwire.ops._sparse_fill import *  # noqa: F403
from gradwire.ops._sparse_segment import *  # noqa: F403
