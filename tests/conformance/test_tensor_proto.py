import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.framework.tensor_pb2 import TensorProto

from gradwire.v1.tensor_pb2 import Tensor
from tests import messages
from tests.reference import NUMBERS, assert_same_bits, normal


@pytest.mark.parametrize("dtype", NUMBERS)
@pytest.mark.parametrize(
    ("given", "shape"), [((), ()), ((2, 3), (2, 3)), ((0, 3), (0, 3)), ((), (2, 2))]
)
def test_tensorflows_messages_go_in_and_ours_come_out(stub, dtype, given, shape):
    x = normal(given, dtype)
    term = Tensor.FromString(tf.make_tensor_proto(x, shape=shape).SerializeToString())
    reply = stub.AddN(messages.request("AddN", inputs=[term, term]))
    came = tf.make_ndarray(TensorProto.FromString(reply.sum.SerializeToString()))
    assert_same_bits(came, np.broadcast_to(x + x, shape))
