"""What compiling costs: a cold start, new sequence lengths, and long programs."""

import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.runs import Tables
from benchmarks.timing import timed
from gradwire import ops, optim
from gradwire._onnx.publishing import Publisher
from gradwire._onnx.recipe import Recipe
from harness import transformer
from harness.servers import GRADWIRE, Server, environment

_FIRST_LENGTH, _LENGTHS = 20, [*range(10, 20), *range(21, 31)]
# So that the zoo's small models are large enough to be fused at every length.
_TEXTS = 32
# A layer of the long program, with its gradients and its updates.
_STEPS_IN_A_LAYER = 15


def measure(only: tuple[str, ...]) -> Tables:
    tables: Tables = {}
    if not only or "cold-start" in only:
        tables["`gradwire grad` with an empty and a warm kernel cache, in seconds"] = {
            "the zoo's ViT": _cold_start()
        }
    if not only or "lengths" in only:
        tables["Twenty more sequence lengths, two steps of each"] = {
            "written in Python": _lengths(_python_model),
            "the zoo's BERT": _lengths(_zoo_model("bert", "cross-entropy")),
            "the zoo's Llama": _lengths(_zoo_model("llama", "next-token")),
        }
    if not only or "long-program" in only:
        tables["A new program, in milliseconds"] = _long_programs()
    return tables


def _zoo_export(name: str) -> Path:
    from benchmarks.architecture_peers import CACHE
    from harness.zoo.architectures import ZOO
    from harness.zoo.exporting import cached_export, free_axes

    module, example = ZOO[name].built(), ZOO[name].inputs(2, 0)
    axes = free_axes(example, ZOO[name].inputs(3, 1))
    CACHE.mkdir(parents=True, exist_ok=True)
    return cached_export(CACHE, f"zoo-{name}", module, example, axes, dynamo=False)


def _cold_start() -> dict[str, float]:
    images = np.random.default_rng(0).standard_normal((2, 3, 32, 32), np.float32)
    command = [*GRADWIRE, "grad", _zoo_export("vit"), "pixel_values=images.npy", "labels=[0,1]"]
    command += ["--loss=cross-entropy", "--device=cpu", "--out=gradients.npz"]
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "images.npy"), images)

        def seconds(cache: str) -> float:
            env, started = environment(NUMBA_CACHE_DIR=f"{folder}/{cache}"), time.perf_counter()
            subprocess.run(command, cwd=folder, env=env, check=True, stdout=subprocess.DEVNULL)
            return time.perf_counter() - started

        # The very first run also reads Python's files from the disk.
        seconds("filled")
        empty, warm = seconds("empty"), seconds("filled")
    return {"empty": empty, "warm": warm, "empty / warm": empty / warm}


def _python_model(client: Any) -> Callable[[int], Any]:
    step, random = transformer.step(client), np.random.default_rng(0)
    return lambda tokens: step(*transformer.batch(random, tokens, _TEXTS))


def _zoo_model(name: str, loss: str) -> Callable[[Any], Callable[[int], Any]]:
    def published(client: Any) -> Callable[[int], Any]:
        recipe, random = Recipe(loss=loss, optimizer="adamw"), np.random.default_rng(0)
        publisher = Publisher(client, recipe.load(_zoo_export(name)), name, recipe)
        publisher.with_variables(replace=True, only=["train"])
        labels = {} if loss == "next-token" else {"labels": random.integers(0, 2, _TEXTS)}

        def step(tokens: int) -> Any:
            ids = random.integers(3, 98, (_TEXTS, tokens))
            mask = np.ones_like(ids)
            return client.call(f"{name}/train", input_ids=ids, attention_mask=mask, **labels)

        return step

    return published


def _lengths(model: Callable[[Any], Callable[[int], Any]]) -> dict[str, float]:
    with Server("--print-passes") as server, server.client(timeout=600) as client:
        step, compiling = model(client), 0
        for _ in range(3):
            step(_FIRST_LENGTH)
        listed = server.log.count("as sent")
        for tokens in np.repeat(_LENGTHS, 2):
            with client.profile() as profile:
                step(tokens)
            compiling += "(compiling)" in str(profile)
        passes = server.log.count("as sent") - listed
    return {"steps that compiled a kernel": compiling, "steps that ran the passes": passes}


def _long_programs() -> dict[str, dict[str, float]]:
    with Server("--max-steps=65536", "--optimize=always") as server, server.client() as client:
        # Compiles the kernels, which are the same for any length.
        _new_program(client, 200)
        short, long = _new_program(client, 2_000), _new_program(client, 20_000)
    ratios = {column: long[column] / short[column] for column in short}
    return {"2,000 steps": short, "20,000 steps": long, "ratio": ratios}


def _new_program(client: Any, steps: int) -> dict[str, float]:
    """A residual net's training step. Its first call runs the passes, and its second binds it."""
    first, x = np.full((8, 8), 1e-3, np.float32), np.ones((4, 8), np.float32)
    layers = [
        (client.variable(f"{steps}/w{i}", first), client.variable(f"{steps}/b{i}", first[0]))
        for i in range(steps // _STEPS_IN_A_LAYER)
    ]

    @client.function
    def train(x: Any) -> dict[str, Any]:
        for matrix, bias in layers:
            x = x + ops.tanh(ops.bias_add(ops.mat_mul(x, matrix), bias))
        loss = ops.mean(x, [0, 1])
        return {"loss": loss, "update": optim.SGD(1e-9).minimize(loss)}

    train.publish("train", x)
    calls = [1e3 * seconds for seconds in timed(lambda: client.call("train", x=x))(4)]
    traced, _ = train._traced(train._signature.bind(x))
    return {
        "steps": len(traced.trace.encoder.outline()[0]),
        "first call": calls[0],
        "second call": calls[1],
        "later calls": calls[3],
        "compiling": calls[0] + calls[1] - 2 * calls[3],
    }
