"""What a server holds under a model's name, and how that maps to the file's weights."""

import contextlib
import json
from typing import Any

import numpy as np

from gradwire._connection.client import Client, Variable
from gradwire._onnx.model import Model
from gradwire._onnx.recipe import Recipe
from gradwire._shared.errors import InvalidArgumentError, NotFoundError
from gradwire._shared.tensors import Array

_FROZEN, _NEW_LAYERS = " frozen:", " new layers:"


class Held:
    def __init__(self, client: Client, model: Model, name: str) -> None:
        self._client, self._model = client, model
        self.source = published_source(client, name)
        self.variables = {k[len(name) + 1 :]: x for k, x in client.variables(f"{name}/").items()}

    def is_from_another_file(self, digest: str) -> bool:
        return self.source is not None and self.source.partition(_FROZEN)[0] != digest

    def has_other_layers(self, recipe: Recipe) -> bool:
        return self.source is not None and new_layers_in(self.source) != recipe.new_layers()

    def merged(self) -> dict[str, Variable | None]:
        """The weights that the server lacks, if it holds each initializer just as the file does.

        Each has the values of the variable that it is merged with, or else its own.
        """
        model = self._model
        if not (model._in_file.keys() <= self.variables.keys() and (model._in_file or self.source)):
            return {}
        return {x: self._root(x) for x in model._found.origins if x not in self.variables}

    def with_merged(self) -> dict[str, Variable]:
        return self.variables | {k: x for k, x in self.merged().items() if x is not None}

    def copies_apart(self) -> set[str]:
        """Of a tied weight, if the server has trained them apart from it."""
        model, held = self._model, self.with_merged()

        def values(name: str) -> Array:
            return self.fetch(held[name]) if name in held else model.weights[name]

        copies = {name: copy for name, copy in model._copies.items() if name in held}
        return {
            name
            for name, copy in copies.items()
            if not np.array_equal(values(name), copy.array(values(copy.weight)))
        }

    def frozen_by_hand(self) -> set[str]:
        """The variables that are not trainable, though no earlier publishing made them so."""
        model, found = self._model, self._model._found
        frozen = {name for name, x in self.variables.items() if not x.trainable}
        if self.source is None:
            return frozen
        _, has_marks, marks = self.source.partition(_NEW_LAYERS)[0].partition(_FROZEN)
        if has_marks:
            return frozen - {x for x, mark in zip(found.names, marks, strict=False) if mark == "1"}
        # With no marks, the size decided, and a statistic froze all that was merged with it.
        mixed = {origin for name, origin in found.origins.items() if not found.untied[name].trains}
        return frozen - mixed - {name for name, x in model._in_file.items() if x.size <= 1}

    def fetch(self, variable: Variable) -> Array:
        session = self._client._session
        array: Array = session.run(variable, session.long_call(None))
        return array

    def _root(self, name: str | None) -> Variable | None:
        while name is not None and name not in self.variables:
            name = self._model._found.origins[name]
        return None if name is None else self.variables[name]


def published_source(client: Client, name: str) -> str | None:
    """That of the model's functions, if there are any."""
    with contextlib.suppress(NotFoundError):
        listed = client._published.listed(f"{name}/forward", client._session.call(None))
        source: str = listed.functions[0].source
        return source
    return None


def source_of(model: Model, digest: str, by_hand: set[str], recipe: Recipe) -> str:
    """With a mark for each weight that publishing freezes, so that it can thaw that again."""
    frozen = model.weights.keys() - model.trainable - by_hand
    marks = "".join(str(int(name in frozen)) for name in model._found.names)
    layers = recipe.new_layers().given()
    return digest + _FROZEN + marks + (_NEW_LAYERS + json.dumps(layers) if layers else "")


def new_layers_in(source: str | None) -> Recipe:
    """What makes the published model of its file."""
    text = (source or "").partition(_NEW_LAYERS)[2] or "{}"
    try:
        given: dict[str, Any] = json.loads(text)
        fields: dict[str, Any] = {k: tuple(x) if type(x) is list else x for k, x in given.items()}
        return Recipe(**fields)
    except (ValueError, TypeError, AttributeError):
        raise InvalidArgumentError(
            f"the published model has the new layers {text!r:.300}, expected those of this "
            "version of gradwire"
        ) from None
