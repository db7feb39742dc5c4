"""What the commands' shared flags say about a model and its training. It needs no `onnx`."""

import importlib
import math
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gradwire import optim
from gradwire._shared.declarations.spec import require
from gradwire._shared.errors import InvalidArgumentError

if TYPE_CHECKING:
    from gradwire._onnx.model import Model

LOSSES = ("cross-entropy", "next-token", "binary-cross-entropy", "mse", "l1")
OPTIMIZERS = {x.__name__.lower(): x for x in (optim.SGD, optim.Adagrad, optim.Adam, optim.AdamW)}
POOLS = ("first", "mean")
USUAL_RATE = 1e-3

_LARGEST_COUNT = 2**63 - 1
_NEEDS = {
    "head_on": "head",
    "pool": "head",
    "lora_alpha": "lora",
    "lora_on": "lora",
    "lr": "optimizer",
    "weight_decay": "optimizer",
    "accumulate": "optimizer",
    "optimizer": "loss",
}


@dataclass(frozen=True)
class Recipe:
    """A field for each flag. Without an optimizer, `clip` is for the gradients that a call gets."""

    train: tuple[str, ...] = ()
    freeze: tuple[str, ...] = ()
    head: int | None = None
    head_on: str | None = None
    pool: str | None = None
    lora: int | None = None
    lora_alpha: float | None = None
    lora_on: tuple[str, ...] = ()
    output: str | None = None
    loss: str | None = None
    class_axis: int | None = None
    optimizer: str | None = None
    lr: float | None = None
    # None is the optimizer's own default.
    weight_decay: float | None = None
    clip: float | None = None
    accumulate: int = 1
    seed: int = 0

    def __post_init__(self) -> None:
        for name, least in ("head", 1), ("lora", 1), ("accumulate", 1), ("seed", 0):
            if (count := getattr(self, name)) is not None:
                expected = f"a whole number from {least}, below 2**63"
                require(least <= count <= _LARGEST_COUNT, flag_of(name), count, expected)
        for name in "lr", "weight_decay":
            number = getattr(self, name) or 0
            require(0 <= number < math.inf, flag_of(name), number, "a finite number from 0")
        for name in "clip", "lora_alpha":
            if (number := getattr(self, name)) is not None:
                require(0 < number < math.inf, flag_of(name), number, "a finite number above 0")
        for name, choices in ("loss", LOSSES), ("optimizer", OPTIMIZERS), ("pool", POOLS):
            word = getattr(self, name)
            require(word in (None, *choices), flag_of(name), word, f"one of {', '.join(choices)}")
        given = self.given()
        for name, needed in _NEEDS.items():
            if name in given and needed not in given:
                raise InvalidArgumentError(f"{flag_of(name)} needs {flag_of(needed)}")
        if self.class_axis is not None and self.loss != "cross-entropy":
            raise InvalidArgumentError("--class-axis needs --loss cross-entropy")

    @property
    def rate(self) -> float:
        return USUAL_RATE if self.lr is None else self.lr

    def given(self) -> dict[str, Any]:
        """The fields that differ from their defaults."""
        values = {x.name: (getattr(self, x.name), x.default) for x in fields(self)}
        return {name: value for name, (value, usual) in values.items() if value != usual}

    def new_layers(self) -> "Recipe":
        """Just what decides the head and the adapters, in one spelling."""
        if not (self.head or self.lora):
            return Recipe()
        # Only a matrix that would train gets an adapter.
        train, freeze = (self.train, self.freeze) if self.lora else ((), ())
        return Recipe(
            train=tuple(sorted(set(train))),
            freeze=tuple(sorted(set(freeze))),
            head=self.head,
            head_on=self.head_on,
            pool=self.pool,
            lora=self.lora,
            lora_alpha=None if self.lora_alpha == self.lora else self.lora_alpha,
            lora_on=() if "*" in self.lora_on else tuple(sorted(set(self.lora_on))),
            seed=self.seed,
        )

    def flags(self) -> str:
        """As they would be typed."""
        return " ".join(
            f"{flag_of(name)} {entry!r}"
            for name, value in self.given().items()
            for entry in (value if isinstance(value, tuple) else [value])
        )

    def load(self, path: Path) -> "Model":
        """The patterns choose among the file's weights, and a new head trains whatever they say."""
        api = importlib.import_module("gradwire.onnx")
        from gradwire._onnx.files import LARGEST_READ_BY_COMMAND
        from gradwire._onnx.model import read
        from gradwire._onnx.weights.choosing import Choice

        model = read(path, Choice(self.train, self.freeze), LARGEST_READ_BY_COMMAND)
        if self.head:
            model = api.head(model, self.head, tensor=self.head_on, pool=self.pool, seed=self.seed)
        if self.lora:
            patterns = self.lora_on or ("*",)
            model = api.lora(
                model, self.lora, alpha=self.lora_alpha, weights=patterns, seed=self.seed
            )
        return model


def flag_of(field: str) -> str:
    return "--" + field.replace("_", "-")
