"""Keeps a dropout's mask from being the same at every step of training, turn or example."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from gradwire._graph import builders, rule_kit
from gradwire._graph.nodes import Expression, FreshSeed, Output, Placeholder, Step, Stored, in_order
from gradwire._graph.origins import located
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import INT64

_draws: ContextVar[list[Step] | None] = ContextVar("draws", default=None)


def note_mask(draw: Output) -> None:
    """`draw` comes from a stateless random op."""
    if (draws := _draws.get()) is not None:
        draws.append(draw.step)


@contextmanager
def noting_masks() -> Iterator[list[Step]]:
    draws: list[Step] = []
    outside = _draws.set(draws)
    try:
        yield draws
    finally:
        _draws.reset(outside)


@contextmanager
def noting_fresh_seeds() -> Iterator[list[Expression]]:
    """Those of the block's dropouts, once it has ended. Blocks around it learn of them too."""
    seeds: list[Expression] = []
    with noting_masks() as draws:
        yield seeds
    for draw in draws:
        note_mask(Output(draw, 0, INT64))
        seeds += [seed for seed in draw.inputs if isinstance(seed, FreshSeed)]


def seed_for_each(seed: Expression, count: Any) -> Expression:
    """The stride is drawn too, so that the seeds of nested loops do not meet."""
    numbers = builders.range(np.int64(0), rule_kit.as_dtype(count, INT64), 1)
    return builders.add_v2(seed, builders.mul(builders.expand_dims(numbers, 1), FreshSeed()))


def require_changing_seeds(draws: list[Step]) -> None:
    for draw in draws:
        _, seed = draw.inputs
        if not any(isinstance(x, (FreshSeed, Placeholder, Stored)) for x in in_order([seed])):
            message = (
                "dropout: seed is a constant in a function that updates, so every step would drop "
                "the same elements; leave it out, or make it an argument of the function"
            )
            raise InvalidArgumentError(located(message, draw.origin))
