"""A frozen weight is laid out anew once, and again only when it has changed."""

import numpy as np

from gradwire import ops, optim
from tests.reference import assert_same_bits, normal


def transposing(client, w):
    """The result, and whether the call spent any time on the transpose."""
    with client.profile() as profile:
        result = client.run(ops.neg(ops.transpose(ops.reshape(w, [200, -1]), [1, 0])))
    (row,) = [x.split() for x in str(profile).splitlines() if x.startswith("Transpose")] or [None]
    return result, row is not None and float(row[-2]) > 0


def test_it_is_transposed_again_only_after_a_change(owner):
    values = normal((200, 30, 10))
    w = owner.variable("w", values)
    changes = [
        lambda: owner.run(w.assign(w * 2)),
        lambda: owner.run(optim.SGD(1).apply(np.ones_like(values), w)),
        lambda: None,
    ]
    for change in changes:
        right = -w.numpy().reshape(200, -1).T
        for turn in range(3):
            came, has_transposed = transposing(owner, w)
            assert_same_bits(came, right)
            assert has_transposed == (turn == 0)
        change()


def test_the_room_for_them_is_bounded_and_comes_back(start):
    with start("--memory-limit=16MiB").client() as client:
        first, second = (client.variable(name, normal((200, 1000))) for name in "ab")
        assert [transposing(client, w)[1] for w in [first, second] * 2] == [True, True, False, True]
        first.delete()
        assert [transposing(client, second)[1] for _ in range(2)] == [True, False]
