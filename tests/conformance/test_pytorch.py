"""Zeros, NaN and infinity against PyTorch, where docs/ops.md says that TensorFlow differs."""

from functools import partial

import numpy as np
import pytest
import torch

import gradwire
from gradwire import ops
from tests.reference import normal

IDS = np.array([0, 2, 1, 0, 2, 2, 0, 1])


def spoiled(specials, shape=(8, 9)):
    random = np.random.default_rng(0)
    is_special = random.random(shape) < 0.25
    return np.where(is_special, random.choice(specials, shape), normal(shape, "float64"))


def scattered(x, how):
    places = torch.tensor(IDS)[:, None].expand_as(x)
    # PyTorch lets the target share a gradient when it ties, even if it is left out.
    return x.new_full((3, x.shape[1]), 99).scatter_reduce(0, places, x, how, include_self=False)


def by_segment(name, how):
    builder = getattr(ops, f"unsorted_segment_{name}")
    return lambda x: builder(x, IDS, 3), partial(scattered, how=how)


PAIRS = {
    "Prod": (lambda x: ops.prod(x, 1), lambda x: x.prod(1)),
    "Cumprod": (lambda x: ops.cumprod(x, 1), lambda x: x.cumprod(1)),
    "CumulativeLogsumexp": (lambda x: ops.cumulative_logsumexp(x, 1), lambda x: x.logcumsumexp(1)),
    "TopKV2": (lambda x: ops.top_kv2(x, 7).values, lambda x: x.topk(7).values),
    "UnsortedSegmentMax": by_segment("max", "amax"),
    "UnsortedSegmentMin": by_segment("min", "amin"),
    "UnsortedSegmentProd": by_segment("prod", "prod"),
}


@pytest.mark.parametrize("name", PAIRS)
def test_values_with_nan_and_infinity(cpu, name):
    (ours, theirs), x = PAIRS[name], spoiled([np.nan, np.inf, -np.inf, -np.inf, 0])
    np.testing.assert_allclose(cpu.run(ours(x)), theirs(torch.tensor(x)), rtol=1e-13)


@pytest.mark.parametrize("name", [name for name in PAIRS if name != "TopKV2"])
def test_gradients_with_zeros_and_ties(cpu, name):
    (ours, theirs), values = PAIRS[name], spoiled([0.0])
    x, tensor = gradwire.constant(values), torch.tensor(values, requires_grad=True)
    upstream = normal(tuple((y := theirs(tensor)).shape), "float64", 1)
    y.backward(torch.tensor(upstream))
    came = cpu.run(gradwire.grad(ours(x), x, upstream))
    np.testing.assert_allclose(came, tensor.grad, rtol=1e-12, atol=1e-14)
