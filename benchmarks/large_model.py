"""`gradwire train` on a model past 2 GiB, whose weights are in a second file.

Memory is measured as in fine_tuning.py. ONNX Runtime then runs the tuned files.
"""

import sys
import tempfile
from pathlib import Path

import click
import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper

from benchmarks.fine_tuning import measured_run
from benchmarks.runs import Tables, repeat, runs_option
from gradwire._onnx.framing import refer_to

_LAYERS, _WIDTH, _ROWS = 36, 4096, 32
_BYTES = 4 * _LAYERS * _WIDTH**2
_RECIPES = ["--lora=4", "--train=w35 --optimizer=sgd --lr=10", "--optimizer=sgd --lr=0.05"]


def _write_model(folder: Path, random: np.random.Generator) -> None:
    nodes, weights = [], []
    with (folder / "model.data").open("wb") as file:
        for n in range(_LAYERS):
            values = (random.random((_WIDTH, _WIDTH), np.float32) - 0.5) / 200
            weights.append(
                TensorProto(name=f"w{n}", data_type=TensorProto.FLOAT, dims=values.shape)
            )
            refer_to(weights[-1], "model.data", file.tell(), values.nbytes)
            file.write(values)
            nodes.append(helper.make_node("MatMul", [f"x{n}", f"w{n}"], [f"y{n}"]))
            nodes.append(helper.make_node("Tanh", [f"y{n}"], [f"z{n}"]))
            nodes.append(helper.make_node("Add", [f"x{n}", f"z{n}"], [f"x{n + 1}"]))
    first, last = (
        [helper.make_tensor_value_info(f"x{n}", TensorProto.FLOAT, ["rows", _WIDTH])]
        for n in (0, _LAYERS)
    )
    graph = helper.make_graph(nodes, "large", first, last, weights)
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])
    onnx.save(model, folder / "model.onnx")


def _loss(path: Path, x: np.ndarray) -> float:
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.disable_prepacking", "1")
    (y,) = onnxruntime.InferenceSession(path, options).run(None, {"x0": x})
    return float(np.square(y - x).mean())


def _measure() -> Tables:
    random, rows = np.random.default_rng(0), {}
    command = [Path(sys.executable).with_name("gradwire"), "train", "model.onnx", "--device=cpu"]
    command += ["--data=data.npz", "--loss=mse", "--epochs=3", "--out=tuned.onnx"]
    with tempfile.TemporaryDirectory() as name:
        _write_model(folder := Path(name), random)
        x = random.standard_normal((_ROWS, _WIDTH), np.float32)
        np.savez(folder / "data.npz", x0=x, labels=x)
        before = _loss(folder / "model.onnx", x)
        for flags in _RECIPES:
            measured = measured_run([*command, *flags.split()], folder)
            rows[flags] = {
                "peak MiB": measured.mebibytes,
                "peak / file": measured.mebibytes * 2**20 / _BYTES,
                "loss after / before": _loss(folder / "tuned.onnx", x) / before,
            }
    return {f"Three steps on a model of {_BYTES / 2**30} GiB": rows}


@click.command(help=__doc__)
@runs_option
def main(runs: int) -> None:
    repeat(_measure, runs)


if __name__ == "__main__":
    main()
