"""Refuses a dropout whose mask would be the same at every step of training."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from gradwire._graph.nodes import FreshSeed, Output, Placeholder, Step, Stored, in_order
from gradwire._graph.origins import located
from gradwire._shared.errors import InvalidArgumentError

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


def require_changing_seeds(draws: list[Step]) -> None:
    for draw in draws:
        _, seed = draw.inputs
        if not any(isinstance(x, (FreshSeed, Placeholder, Stored)) for x in in_order([seed])):
            message = (
                "dropout: seed is a constant in a function that updates, so every step would drop "
                "the same elements; leave it out, or make it an argument of the function"
            )
            raise InvalidArgumentError(located(message, draw.origin))
