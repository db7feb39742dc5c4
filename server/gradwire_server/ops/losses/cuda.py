from gradwire._shared.tensors import FLOATS, INT32, DType
from gradwire_server.ops.elementwise.cuda import declare
from gradwire_server.ops.elementwise.graph import Graph
from gradwire_server.ops.losses import graphs


def _graphs_in(dtype: DType) -> dict[str, Graph]:
    return {
        "softmax": graphs.softmax(dtype, False),
        "log_softmax": graphs.softmax(dtype, True),
        "cross_entropy": graphs.cross_entropy(dtype),
        "sparse_cross_entropy": graphs.sparse_cross_entropy(dtype, INT32),
    }


declare(FLOATS, _graphs_in)
