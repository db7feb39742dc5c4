"""`serve --model`."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from gradwire import Client, GradwireError
from gradwire._onnx.recipe import Recipe, flag_of
from gradwire_server.cli.models import publisher_of, read_model, require_effect
from gradwire_server.device.interface import StartupError

_log = logging.getLogger(__name__)
# Each of a stateless model's six functions counts its weights, and calls should keep as much.
_ROOM_FOR_DERIVATIVES = 12


class ServedModels:
    def __init__(
        self, given: Sequence[str], recipe: Recipe, *, replace: bool, stateless: bool
    ) -> None:
        """Reads the files, so that a bad one stops the server before it takes its time to start."""
        if stateless and recipe.optimizer is not None:
            raise click.UsageError("--stateless and --optimizer exclude each other")
        if not given and (flags := ", ".join(map(flag_of, recipe.given()))):
            raise click.UsageError(f"the flags for a model ({flags}) need --model")
        require_effect(recipe)
        self._recipe, self._replace, self._stateless = recipe, replace, stateless
        self._models: dict[str, Any] = {}
        for text in given:
            name, _, file = (part.strip() for part in text.partition("="))
            if not (name and file) or name in self._models:
                raise click.UsageError(f"--model is {text!r}, expected NAME=FILE with a new name")
            self._models[name] = read_model(Path(file), recipe)

    def publish(self, client: Client) -> None:
        size = sum(x.nbytes for model in self._models.values() for x in model.weights.values())
        has_room = size * _ROOM_FOR_DERIVATIVES <= client.info().memory_limit
        while self._models:
            name, model = self._models.popitem()
            try:
                publisher = publisher_of(client, model, name, self._recipe)
                if self._stateless:
                    lines = (
                        publisher.with_constants() if has_room else _without_derivatives(publisher)
                    )
                else:
                    # The flag stays on the command line, and a restart must not undo training.
                    lines = publisher.with_variables(replace=self._replace and publisher.is_taken())
            except GradwireError as error:
                raise StartupError(f"--model {name!r}: {error}") from None
            for line in lines:
                _log.info("%s", line)


def _without_derivatives(publisher: Any) -> list[str]:
    from gradwire._onnx.functions import FUNCTIONS

    reason = f"they need a --memory-limit of {_ROOM_FOR_DERIVATIVES} times the models' weights"
    return [*publisher.with_constants(FUNCTIONS), f"left out any jvp and jacobian: {reason}"]
