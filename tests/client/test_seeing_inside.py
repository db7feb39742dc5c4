"""Errors that name a line of the user's code, check_numerics and profiles."""

import asyncio
import json
import re
import sys

import numpy as np
import pytest

import gradwire
from gradwire import InvalidArgumentError, constant, grad, nn, ops
from tests.reference import normal


def here():
    return re.escape(f"{__file__}:{sys._getframe(1).f_lineno}")


def test_a_wrong_shape_deep_in_a_model_names_its_op_argument_and_line(cpu):
    x = constant(normal((4, 8)))
    hidden = ops.relu(x @ normal((8, 5)))
    wrong, line = ops.mat_mul(hidden, normal((6, 2))), here()
    loss = ops.mean(nn.gelu(wrong), [0, 1])
    words = rf"^MatMul: b has shape \[6, 2\], expected 5 rows to match .*; built at {line}$"
    for attempt in (lambda: cpu.run(loss), lambda: loss.shape, lambda: grad(loss, x)):
        with pytest.raises(InvalidArgumentError, match=words):
            attempt()


@pytest.mark.parametrize("rows", [4, 300_000], ids=["unary", "streamed"])
def test_so_does_a_bad_index_inside_a_layer(client, rows):
    pooled, line = nn.embedding_bag(normal((rows, 2)), [0, -1], [0, 0], weights=[1, 2]), here()
    with pytest.raises(InvalidArgumentError, match=rf"indices\[1\] is -1, .*; built at {line}$"):
        client.run(ops.tanh(pooled))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_check_numerics_names_the_first_op_that_goes_wrong(client, dtype):
    x = constant(np.array([1, 0, 4], dtype))
    root, root_line = ops.sqrt(x), here()
    logarithm, log_line = ops.log(root), here()
    for expression, words in [
        (0 * logarithm, f"^Log: y holds infinity, .*; built at {log_line}$"),
        (ops.sqrt(-x), "^Sqrt: y holds NaN"),
        (grad(root, x), f"^SqrtGrad: z holds infinity, .*for the gradient of Sqrt at {root_line}$"),
    ]:
        assert not np.isfinite(client.run(expression)).all()
        with pytest.raises(InvalidArgumentError, match=words):
            client.run(gradwire.keep(expression), check_numerics=True)
    # What was not finite to begin with is nobody's fault.
    masked = ops.softmax(x + np.array([0, -np.inf, 0], dtype))
    assert client.run(masked, check_numerics=True)[1] == 0


def test_a_profile_has_every_call_in_its_block(client, tmp_path):
    # Too small to be fused, which tests/compiler has.
    x = constant(normal((200, 512)))
    y, line = ops.tanh(x), here()
    with client.profile() as profile:
        client.run(grad(y, x))
        client.run(ops.tanh(ops.reshape([1.0], [])))
    client.run(ops.neg(1))
    by_op, by_place = str(profile).split("\n\n")
    assert re.search(f"^ +1 .*%  TanhGrad: the gradient of Tanh at {line}$", by_place, re.MULTILINE)
    rows = {row.split()[0]: row.split()[1:] for row in by_op.splitlines()[1:]}
    counts = {name: int(row[0]) for name, row in rows.items() if name != "(compiling)"}
    assert counts == {"(wire)": 2, "(queue)": 2, "Tanh": 2, "TanhGrad": 1, "Reshape": 1}
    assert sum(float(row[2].rstrip("%")) for row in rows.values()) == pytest.approx(100, abs=0.5)
    # The ones, the output and its gradient.
    assert re.fullmatch(
        r"2 calls in [\d.]+ ms; peak memory 1.17 MiB", str(profile).splitlines()[-1]
    )

    profile.save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    call, tanh = (next(e for e in events if e["name"] == name) for name in ("call", "Tanh"))
    assert call["ts"] <= tanh["ts"] < tanh["ts"] + tanh["dur"] <= call["ts"] + call["dur"]
    assert re.fullmatch(line, tanh["args"]["built"])


def test_the_async_client_has_both(server):
    async def main():
        async with gradwire.AsyncClient(server.address) as client, client.profile() as profile:
            await client.run(ops.exp(1.0))
            with pytest.raises(InvalidArgumentError, match="Exp: y holds infinity"):
                await client.run(ops.exp(99.0), check_numerics=True)
        return str(profile)

    assert re.search(r"^Exp +1 ", asyncio.run(main()), re.MULTILINE)
