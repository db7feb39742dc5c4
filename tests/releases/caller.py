"""A program for the client of any release: `caller.py ADDRESS`. It prints that client's path."""

import json
import sys
from pathlib import Path

import ml_dtypes  # noqa: F401
import numpy as np

import gradwire
from gradwire import ops

CASES = json.loads((Path(__file__).parent.parent / "ops" / "cases.json").read_text())
BUILDERS = {name.replace("_", ""): getattr(ops, name) for name in dir(ops) if name.islower()}


def arrays(described):
    return {
        name: np.array([float(v) if isinstance(v, str) else v for v in spec["values"]])
        .astype(spec["dtype"])
        .reshape(spec["shape"])
        for name, spec in described.items()
    }


def check_case(client, case):
    try:
        result = client.run(BUILDERS[case["op"].lower()](**arrays(case["inputs"]), **case["attrs"]))
    except gradwire.InvalidArgumentError as error:
        assert "error" in case and case["mentions"] in str(error), case["name"]
        return
    came = result._asdict() if isinstance(result, tuple) else {"output": result}
    assert came.keys() == case.get("outputs", {}).keys(), case["name"]
    for name, right in arrays(case["outputs"]).items():
        assert (came[name].dtype, came[name].shape) == (right.dtype, right.shape), case["name"]
        values, allowed = (x.astype(float) for x in (came[name], right)), case["tolerance"]
        np.testing.assert_allclose(*values, allowed, allowed, err_msg=case["name"])


def check_a_large_resident_gradient(client):
    values = np.random.default_rng(0).standard_normal((8, 64, 64, 64), np.float32)
    x = client.put(values)
    y = ops.quantize_and_dequantize_v4(ops.add_n([x, x]), -1.0, 1.0, range_given=True)
    kept = client.run(gradwire.keep(gradwire.grad(y, x, upstream=values)))
    np.testing.assert_array_equal(kept.numpy(), 2 * values * (np.abs(2 * values) <= 1))
    kept.free()


def check_a_sparse_gradient(client):
    table = gradwire.constant(np.ones((1000, 2), np.float32))
    bags = ops.sparse_segment_mean(table, [7, 900, 7], [0, 0, 1], sparse_gradient=True)
    rows, indices = client.run(gradwire.grad(bags, table))
    assert (rows.tolist(), indices.tolist()) == ([[1.5, 1.5], [0.5, 0.5]], [7, 900])


if __name__ == "__main__":
    with gradwire.Client(sys.argv[1], timeout=300) as client:
        for case in CASES:
            check_case(client, case)
        check_a_large_resident_gradient(client)
        check_a_sparse_gradient(client)
    print(gradwire.__file__)
