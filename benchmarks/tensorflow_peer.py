"""TensorFlow in this process, and behind its own gRPC server in another."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import Any

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np
import tensorflow as tf

from benchmarks.workloads import Workload
from gradwire._shared.structure import map_leaves


def supports(workload: Workload) -> bool:
    """TensorFlow's per-channel quantization always fails when the range is given."""
    return not (workload.attrs.get("range_given") and "axis" in workload.attrs)


def in_process(workload: Workload) -> Callable[[], Any]:
    """The eager op, on inputs that are tensors already."""
    op, inputs = getattr(tf.raw_ops, workload.op), map_leaves(tf.constant, workload.inputs)
    return lambda: op(**inputs, **workload.attrs)


@contextlib.contextmanager
def remote_server() -> Iterator[str]:
    """It binds every interface, so only start it in a loopback-only network namespace."""
    command = [sys.executable, "-m", "benchmarks.tensorflow_peer"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.kill()


def remote(workload: Workload, target: str) -> Callable[[], Any]:
    with tf.Graph().as_default() as graph:
        holders = {
            name: tf.compat.v1.placeholder(value.dtype, np.shape(value))
            for name, value in workload.inputs.items()
        }
        outputs = getattr(tf.raw_ops, workload.op)(**holders, **workload.attrs)
    session = tf.compat.v1.Session(target, graph=graph)
    feeds = {holders[name]: value for name, value in workload.inputs.items()}
    return lambda: session.run(outputs, feeds)


if __name__ == "__main__":
    server = tf.distribute.Server.create_local_server()
    print(server.target, flush=True)
    server.join()
