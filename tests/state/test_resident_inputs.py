"""A published function takes resident tensors, as any program does."""

import numpy as np
import pytest

import gradwire


def test_a_published_function_takes_a_resident_tensor(owner, server):
    owner.function(lambda x, y: {"sum": x + y}).publish("add", np.float32([1]), np.float32([1]))
    x = owner.put(np.float32([1, 2]))
    assert owner.call("add", x=x, y=[10, 20])["sum"].tolist() == [11, 22]
    for wrong, came in (np.float64([1]), r"float64\[1\]"), (np.float32(1), r"float32\[\]"):
        with pytest.raises(gradwire.InvalidArgumentError, match=f"'x' is {came}, expected"):
            owner.call("add", x=owner.put(wrong), y=[1])
    with server.client() as other, pytest.raises(gradwire.NotFoundError, match="another client"):
        other.call("add", x=x, y=[1])
    owner._session.lease.free([x._handle], owner._session.call(None))
    with pytest.raises(gradwire.NotFoundError, match="does not hold"):
        owner.call("add", x=x, y=[1])
