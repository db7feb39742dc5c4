"""A model's gradient in one call, the cost of a step, and a first answer from a cold start."""

import os
import tempfile
import time
from typing import Any
from unittest import mock

import grpc
import numpy as np

import gradwire
from benchmarks.timing import race, require_agreement, timed
from benchmarks.workloads import TINY
from gradwire import ops
from gradwire._graph.encoding import encode_program
from gradwire._shared.tensors import encode_field
from gradwire.v1.service_pb2 import RunRequest
from harness import models
from harness.servers import Server

_STEPS = 1000


def measure() -> dict[str, dict[str, Any]]:
    with Server() as server, server.client() as client:
        pairs = {"mlp gradients / PyTorch": _mlp(client), "step / tiny call": _step(server, client)}
    pairs["cold / warm first answer"] = _first_answers()
    return {name: {"first": a, "second": b, "ratio": a / b} for name, (a, b) in pairs.items()}


def _mlp(client: gradwire.Client) -> tuple[float, float]:
    """The weights and their gradients stay on the server, as PyTorch's stay in its process."""
    weights, images, labels = models.mlp_arrays()
    resident, theirs = list(map(client.put, weights)), models.mlp_in_pytorch(weights)

    def ours() -> Any:
        loss = models.mlp_loss(resident, images, labels)
        return client.run([loss, gradwire.keep(gradwire.grad(loss, resident))])

    loss, gradients = ours()
    require_agreement("mlp", [loss, [x.numpy() for x in gradients]], theirs(images, labels))
    times = race({"ours": timed(ours), "theirs": timed(lambda: theirs(images, labels))}, 7, 5)
    return times["ours"], times["theirs"]


def _step(server: Server, client: gradwire.Client) -> tuple[float, float]:
    """The requests are encoded beforehand, so what more steps add is the server's time."""

    def chain(steps: int) -> bytes:
        y = x = gradwire.constant(np.ones(64, np.float32))
        for step in range(steps):
            y = ops.tanh(y) if step % 2 else y + x
        return encode_program([y]).encoded + encode_field(
            RunRequest.ARGUMENTS_FIELD_NUMBER, x.array
        )

    tiny, short, long = TINY["tiny"](1), chain(2), chain(2 + _STEPS)
    with grpc.insecure_channel(server.address) as channel:
        run = channel.unary_unary("/gradwire.v1.GradientService/Run")
        calls = {
            "short": lambda: run(short),
            "long": lambda: run(long),
            "tiny": lambda: client.run(tiny.expression()),
        }
        times = race({name: timed(call) for name, call in calls.items()}, rounds=9, calls=15)
    return (times["long"] - times["short"]) / _STEPS, times["tiny"]


def _first_answers() -> tuple[float, float]:
    """From `gradwire.local()` to an LRN gradient, with an empty cache and then a full one."""
    x = gradwire.constant(np.ones((8, 27, 27, 96), np.float32))

    def first_answer() -> float:
        started = time.perf_counter()
        with gradwire.local("cpu") as client:
            client.run(gradwire.grad(ops.lrn(x), x))
            return 1e3 * (time.perf_counter() - started)

    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, NUMBA_CACHE_DIR=cache):
        return first_answer(), first_answer()
