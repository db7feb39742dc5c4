import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest

from harness.servers import ROOT

X, LABELS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), [0, 1, 1, 0]


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("languages")
    shutil.copytree(ROOT / "protos", folder / "protos")
    return shutil.copytree(ROOT / "examples", folder / "examples")


@pytest.fixture(scope="module")
def node(examples):
    subprocess.run(["npm", "install", "--no-audit", "--no-fund"], cwd=examples / "node", check=True)
    return lambda *arguments: subprocess.check_output(
        ["node", *arguments], cwd=examples / "node", text=True
    )


def written_model(path):
    subprocess.run([sys.executable, ROOT / "examples" / "xor_model.py", path], check=True)
    return map(onnx.numpy_helper.to_array, onnx.load(path).graph.initializer)


@pytest.fixture
def xor(start, tmp_path):
    """A server with the examples' model, and a check of what an example has found."""
    w1, b1, w2, b2 = written_model(path := tmp_path / "xor.onnx")
    shares = np.exp(np.tanh(X @ w1 + b1) @ w2 + b2)
    shares /= shares.sum(1, keepdims=True)
    assert shares.argmax(1).tolist() != LABELS

    def check(gradient, logits):
        np.testing.assert_allclose(gradient, np.mean(shares - np.eye(2)[LABELS], 0), 1e-4)
        assert np.reshape(logits, (4, 2)).argmax(1).tolist() == LABELS

    flags = "--loss=cross-entropy", "--optimizer=adam", "--lr=0.05"
    return start(f"--model=xor={path}", *flags).address, check


def printed(output):
    lines = dict(line.split(":") for line in output.splitlines())
    return [[*map(float, re.findall(r"[-\d.e]+", lines[key]))] for key in ("grad/b2", "logits")]


def test_grpcurl_through_reflection(server):
    output = subprocess.check_output(
        ["sh", ROOT / "examples" / "grpcurl.sh", server.address], text=True
    )
    assert "reverse_index_map = 1" in output
    reply = json.loads(output[output.index("}\n{") + 2 :])
    assert [tensor["float_val"] for tensor in reply.values()] == [[1, 3], [60]]


def test_grpcurl_trains_a_model(xor):
    address, check = xor
    script = ROOT / "examples" / "grpcurl_train.sh"
    output = subprocess.check_output(["sh", script, address], text=True)
    first, last = (x["outputs"] for x in json.loads(f"[{output}]".replace("}\n{", "},{")))
    check(first["grad/b2"]["float_val"], last["logits"]["float_val"])


def test_node_with_a_tensor_past_the_message_limit(server, node):
    output = node("client.js", server.address)
    assert output == "unary: [ 5, 6, 0 ]\nstream: 20000000 bytes, all right\n"


def test_node_trains_a_model(xor, node):
    address, check = xor
    check(*printed(node("train.js", address)))


def test_node_gets_a_jacobian_with_one_rpc(start, node, tmp_path):
    w1, b1, w2, _ = written_model(path := tmp_path / "xor.onnx")
    server = start(f"--model=xor={path}", "--http-port=0")

    def calls():
        return sum(n for name, n in server.metrics().items() if "gradwire_calls_total" in name)

    before = calls()
    shape, *rows = (
        x.split(":")[1].split() for x in node("jacobian.js", server.address).splitlines()
    )
    assert calls() == before + 1
    assert shape == ["1", "2", "1", "2"]
    np.testing.assert_allclose(np.float32(rows), (w1 / np.cosh(X[1] @ w1 + b1) ** 2 @ w2).T, 1e-4)


def test_go_trains_a_model(xor, examples, tmp_path):
    """With Debian's libraries, which are found on GOPATH and need no network."""
    address, check = xor
    subprocess.run(["go", "generate", "main.go"], cwd=examples / "go", check=True)
    folder = shutil.copytree(examples / "go", tmp_path / "src" / "gradwire")
    env = os.environ | {"GO111MODULE": "off", "GOPATH": f"{tmp_path}:/usr/share/gocode"}
    output = subprocess.check_output(["go", "run", ".", address], cwd=folder, env=env, text=True)
    check(*printed(output))
