"""Functions and checks for every adapter."""

import contextlib
from unittest import mock

import numpy as np
import pytest

import gradwire
from gradwire import nn, ops, optim
from harness.relays import Relay
from tests import reference
from tests.reference import normal

IMAGE, TABLE = normal((2, 1, 2, 5), "float64"), normal((5, 3), "float64")
ENTRIES = [np.array([4, 0, 4, 1]), np.array([0, 0, 0, 2])]
PLACES = np.array([[2], [0], [2]])

# Each with its inputs and its output's shape.
SMOOTH = {
    "lrn": (lambda x: ops.lrn(x, depth_radius=2, beta=0.75), [IMAGE], IMAGE.shape),
    "fan-out": (
        lambda x, w: ops.lrn(ops.add_n([ops.lrn(x), w, x])),
        [IMAGE, IMAGE**2],
        IMAGE.shape,
    ),
    "unused input": (lambda x, _: ops.add_n([x, x]), [TABLE, IMAGE], TABLE.shape),
    "layers": (
        lambda x, w: ops.softmax(nn.gelu(nn.layer_norm(x, w[0], w[1])) @ w),
        [TABLE, TABLE[:3] / 2],
        TABLE.shape,
    ),
    "convolution": (
        lambda x, w: ops.sigmoid(ops.conv2d(x, w, strides=[1] * 4, padding="SAME")),
        [IMAGE, normal((1, 2, 5, 1), "float64")],
        (2, 1, 2, 1),
    ),
    "sum": (ops.sparse_segment_sum, [TABLE, *ENTRIES], (3, 3)),
    "mean": (ops.sparse_segment_mean, [TABLE, *ENTRIES], (3, 3)),
    "sqrt_n": (
        lambda x, i, s: ops.sparse_segment_sqrt_n(ops.add_n([x, x]), i, s),
        [TABLE, *ENTRIES],
        (3, 3),
    ),
    "fill": (
        lambda places, values, default: (
            ops.sparse_fill_empty_rows(places, values, [4], default).output_values
        ),
        [PLACES, TABLE[0], np.array(0.5)],
        (5,),
    ),
}
each_smooth_function = pytest.mark.parametrize(
    ("fn", "inputs", "shape"), SMOOTH.values(), ids=SMOOTH
)


def two_layers(x):
    """The sum of two LRN layers, each with its alpha as an offset too."""
    return reference.lrn(reference.lrn(x + 1.0, alpha=1.0) + 0.25, alpha=0.25).sum()


def sparse_sum(table, indices, ids):
    return ops.sparse_segment_sum(table, indices, ids, sparse_gradient=True)


SPARSE_SUM_GRADIENT = np.repeat([[1.0], [1], [0], [0], [2]], 3, 1)


X, MATRIX, SHIFT = (normal(shape, "float64") for shape in ((4, 3), (3, 5), (5,)))
X[0, 0] = 0


def block(lib, x, weights, *, gated=False, power=2):
    """In `ops` or in a framework. Where x is 0, the slope of the root is not finite."""
    h = x @ weights["matrix"] + weights["shifts"][0]
    y = lib.tanh(h) ** power * (lib.exp(-h * h) if gated else 1)
    return {"y": y, "others": (lib.sqrt(lib.abs(x)), h > 0, None)}


def loss_of(layer):
    """Of x, a matrix and a shift. It leaves the block's other outputs unused."""

    def loss(x, matrix, shift):
        y = layer(x, weights={"matrix": matrix, "shifts": [shift]}, gated=True, power=3)["y"]
        return y * np.pi + y * y

    return loss


def keeping_what_it_gets(seen):
    def fn(x, *args, **kwargs):
        seen.append((args, kwargs))
        return -x

    return fn


PLAIN = (3, 0.5, [1, 2], {"a": (1.0, "b")}, "SAME", None, True, np.float32, object())

IDS, BAGS = ENTRIES


class Stored:
    """A function of x, of shape [4, 3], that reads variables in each way, and its formula."""

    def __init__(self, client):
        self._client = client
        self._first = {"matrix": MATRIX[:, :3], "table": TABLE, "scale": np.array(0.7)}
        self._variables = {name: client.variable(name, x) for name, x in self._first.items()}

    def __call__(self, x):
        matrix, table, scale = self._variables.values()
        rows = ops.gather_v2(table, IDS, 0) * ops.sqrt(scale)
        bags = nn.embedding_bag(table, IDS, BAGS, weights=x[:, 0] ** 2, combiner="sum")
        sums = ops.sparse_segment_sum(table, IDS, BAGS)
        hidden = ops.reshape(x @ matrix, ops.shape(rows))
        return ops.tanh(hidden * rows + ops.sum(bags * sums, 0))

    def formula(self, lib, as_tensor):
        matrix, table, scale = self._first.values()
        members = np.arange(3)[:, None] == BAGS
        matrix, rows, sums = map(as_tensor, (matrix, table[IDS], members.T @ members @ table[IDS]))
        return lambda x: lib.tanh(
            x @ matrix * rows * float(scale) ** 0.5 + x[None, :, 0] ** 2 @ (rows * sums)
        )

    def change(self):
        """As another worker's step would."""
        self._client.run([v.assign(v + 1) for v in self._variables.values()])


def recurrence(x, matrix):
    """The states of a small recurrent net over the rows of x."""

    def step(state, row):
        return (state := ops.tanh(state @ matrix + row)), state[0]

    return gradwire.scan(step, x[:1], x)[1]


def unrolled(lib, x, matrix):
    states = [x[0]]
    for row in x:
        states.append(lib.tanh(states[-1] @ matrix + row))
    return lib.stack(states[1:])


def dropped_cubes(x):
    """At ones, its derivatives are 3 and 6 times its value."""
    return nn.dropout(x * x * x, 0.5)


def assert_one_mask(value, first, second):
    value = np.asarray(value)
    assert set(value.flat) == {0, 2}
    np.testing.assert_array_equal(first, 3 * value)
    np.testing.assert_array_equal(second, 6 * value)


def large_lookup(client):
    """A function of 4 weights, with a table of 8 MB."""
    table = client.variable("large", ops.fill([250_000, 8], 1.0))

    def fn(weights):
        bags = nn.embedding_bag(table, IDS, BAGS, num_segments=4, weights=weights, combiner="sum")
        return bags * ops.gather_v2(table, IDS, 0) * nn.embedding_bag(table, IDS, BAGS)[0]

    return fn


@contextlib.contextmanager
def sending_little(server):
    with Relay(server.address) as relay, gradwire.Client(relay.address) as client:
        relay.bytes_until_pause = plenty = 10**9
        yield client
        assert relay.request_bytes + plenty - relay.bytes_until_pause < 20_000


def calls_of(client, work):
    with mock.patch.object(client, "run", wraps=client.run) as run:
        work()
    return run.call_count


def updating(client):
    """Functions that build an update, each on the line after its first."""
    v = client.variable("v", np.zeros(3))

    def assigning(x):
        v.assign(x[0])
        return x

    def minimizing(x):
        return x, optim.SGD(0.1).minimize(ops.sum(x * v, [0, 1]))

    def normalizing(x):
        return nn.batch_norm(x[None, None], v, v, v, client.variable("u", np.ones(3)))[0]

    return [assigning, minimizing, normalizing]


def assert_updates_are_refused(client, call):
    for fn in updating(client):
        line = rf"functions\.py:{fn.__code__.co_firstlineno + 1}\b"
        with pytest.raises(gradwire.InvalidArgumentError, match=f"drops the update of 'v'.*{line}"):
            call(fn)
    assert not client.variable("v").numpy().any()
