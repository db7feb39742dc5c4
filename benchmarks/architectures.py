"""The real architectures' batches, and their steps in gradwire.

Importing it imports neither gradwire nor a framework, so each side's memory can be measured alone.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

CLASSES, VOCABULARY, WEIGHT_DECAY = 10, 49152, 0.01
ADAPTED, RANK = ("q_proj", "v_proj"), 8

Batch = tuple[np.ndarray, ...]


class Architecture(NamedTuple):
    # The names of a batch's arrays.
    arrays: tuple[str, ...]
    batch: Callable[[np.random.Generator], Batch]
    # Large enough that a wrong update shows in the next loss, and too small for chaos.
    rate: float
    # Those of `gradwire publish`.
    flags: dict[str, Any]

    def recipe(self) -> Any:
        from gradwire._onnx.recipe import Recipe

        return Recipe(optimizer="adamw", lr=self.rate, weight_decay=WEIGHT_DECAY, **self.flags)


def _classifier(side: int, rate: float) -> Architecture:
    def batch(random: np.random.Generator) -> Batch:
        pixels = random.standard_normal((16, 3, side, side), np.float32)
        return pixels, random.integers(0, CLASSES, len(pixels))

    return Architecture(("pixel_values", "labels"), batch, rate, {"loss": "cross-entropy"})


def _texts(random: np.random.Generator) -> Batch:
    ids = random.integers(0, VOCABULARY, (2, 128))
    return ids, np.ones_like(ids)


ARCHITECTURES = {
    "vit": _classifier(64, 1e-5),
    "mobilenet": _classifier(96, 1e-6),
    "resnet": _classifier(96, 1e-5),
    "decoder": Architecture(
        ("input_ids", "attention_mask"),
        _texts,
        1e-3,
        {"loss": "next-token", "lora": RANK, "lora_on": tuple(f"*{x}*" for x in ADAPTED)},
    ),
}


def step(client: Any, name: str, export: Path) -> Callable[..., Any]:
    """Publishes the model. Gives a function from a batch to the loss before its update."""
    from gradwire._onnx.publishing import Publisher

    arrays, recipe = ARCHITECTURES[name].arrays, ARCHITECTURES[name].recipe()
    publisher = Publisher(client, recipe.load(export), name, recipe)
    publisher.with_variables(replace=True, only=["train"])

    def train(*batch: np.ndarray) -> Any:
        return client.call(f"{name}/train", **dict(zip(arrays, batch, strict=True)))["loss"]

    return train
