"""Functions and variables that are published together, from plain stubs."""

import numpy as np
import pytest

from gradwire import optim
from gradwire.v1.service_pb2 import RunRequest
from tests.messages import refusal, shaped, tensor

NEW = np.float32([1, 2, 3])


def reading(variable, name="read"):
    program = {"fetch": [{"variable": variable}]}
    return RunRequest(program=program, publish={"name": name, "outputs": ["y"], "source": "new"})


def bundle(functions=None, arguments=None, **fields):
    """By default it sets `w`, and publishes a function that reads it."""
    encoded = [x.SerializeToString() for x in functions or [reading("w")]]
    usual = {"functions": encoded, "constant_counts": [0] * len(encoded), "set_variables": ["w"]}
    return RunRequest(bundle=usual | fields, arguments=arguments or [tensor(NEW)])


@pytest.fixture
def state(owner):
    w = owner.variable("w", np.float32([5]))
    owner.run(optim.Adagrad(0).apply(np.float32([1]), w))
    owner.function(lambda: {"y": -w}).publish("read")

    def state():
        values = {name: x.numpy().tolist() for name, x in owner.variables().items()}
        return values, owner.call("read")["y"].tolist(), owner.info().group_bytes

    return state


def test_a_bundle_replaces_a_variable_its_state_and_its_functions(stub, owner, state):
    owner.variable("kept", 1.0)
    owner.variable("gone", 1.0)
    names = {"keep_variables": ["kept"], "delete_variables": ["gone"], "trainable": ["w"]}
    request = bundle(**names, if_function="read", if_source="")
    request.request_id = "once"
    stub.Run(request)
    assert state()[:2] == ({"kept": 1, "w": [1, 2, 3]}, [1, 2, 3])
    assert [x.trainable for x in owner.variables().values()] == [False, True]
    owner.run(owner.variable("w").assign(2 * NEW))
    stub.Run(request)
    assert state()[1] == [2, 4, 6]


@pytest.mark.parametrize(
    ("wrong", "code", "words"),
    [
        (bundle([reading("w"), reading("v", "other")]), "NOT_FOUND", "no variable 'v'"),
        (bundle(keep_variables=["v"]), "NOT_FOUND", "no variable 'v'"),
        (bundle(if_function="read"), "ABORTED", "another publisher"),
        (bundle(if_function="read", if_source="other"), "ABORTED", "another publisher"),
        (bundle(delete_variables=["w"]), "INVALID_ARGUMENT", "distinct names"),
        (bundle(delete_functions=["read"]), "INVALID_ARGUMENT", "distinct names"),
        (bundle(constant_counts=[]), "INVALID_ARGUMENT", "the length of constant_counts"),
        (bundle(constant_counts=[1]), "INVALID_ARGUMENT", "the number of arguments"),
        (bundle([bundle()]), "INVALID_ARGUMENT", "a program and publish"),
        (bundle([reading("w")] * 17), "INVALID_ARGUMENT", "at most 16"),
        (bundle(arguments=[shaped([1 << 30], float_val=[1])]), "RESOURCE_EXHAUSTED", "limit"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_a_refused_bundle_changes_nothing(stub, state, wrong, code, words):
    before = state()
    came, details = refusal(stub.Run, wrong)
    assert (came, words in details) == (code, True), details
    assert state() == before
