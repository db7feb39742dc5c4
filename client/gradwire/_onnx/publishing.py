"""Puts a model's weights and functions on a server."""

import contextlib
from dataclasses import dataclass
from typing import Any

from gradwire._base.errors import InvalidArgumentError, NotFoundError
from gradwire._connection.client import Client, Variable
from gradwire._connection.functions import publication_of
from gradwire._declarations.optimizers import STATE_SUFFIXES
from gradwire._graph.nodes import Kept, Stored, Target, Update
from gradwire._graph.operands import require_text
from gradwire._graph.updates import require_like
from gradwire._onnx.functions import FUNCTIONS, functions_of
from gradwire._onnx.model import Model
from gradwire._onnx.tensors import constant


@dataclass
class Publisher:
    """Its methods that publish give lines that tell what they did."""

    client: Client
    model: Model
    name: str
    loss: str | None = None
    optimizer: Any = None

    def __post_init__(self) -> None:
        require_text("the model's name", self.name)
        self._source = self.model._digest()

    def is_taken(self) -> bool:
        """Whether another file is published under the name."""
        client = self.client
        try:
            listed = client._published.listed(self._own("forward"), client._session.call(None))
        except NotFoundError:
            return False
        return listed.functions[0].source != self._source

    def variables(self) -> dict[str, Variable]:
        """The server's, by the model's names."""
        held = self.client.variables(self._own(""))
        if missing := [x for x in map(self._own, self.model.weights) if x not in held]:
            raise NotFoundError(
                f"the server lacks the variables {missing!r:.200}; is {self.name!r} the name that "
                f"{self.model._file!r} was published under?"
            )
        return {name: held[self._own(name)] for name in self.model.weights}

    def with_variables(self, *, replace: bool) -> list[str]:
        """Without `replace`, the weights that the server has win over the file's."""
        client, model = self.client, self.model
        if not replace and self.is_taken():
            raise InvalidArgumentError(
                f"{self.name!r} is published from another file than {model._file!r}; --replace "
                "replaces it, and discards its trained weights"
            )
        held, trainable = client.variables(self._own("")), set(model.trainable)
        weights = {
            name: Stored(self._own(name), x.dtype, x.shape, 0, trainable=name in trainable)
            for name, x in model.weights.items()
        }
        # Whatever can be refused without the server is, before anything changes.
        programs = self._programs(weights)
        own = {x.name: x for x in weights.values()}
        state = {name + suffix for name in own for suffix in STATE_SUFFIXES} - own.keys()
        kept = set() if replace else own.keys() & held.keys()
        for name in kept:
            label = f"the file's weight for {name!r} (which --replace overwrites)"
            require_like(label, own[name], held[name].dtype, held[name].shape)
        for name in own.keys() & held.keys():
            if (held[name].dtype, held[name].shape) != (own[name].dtype, own[name].shape):
                held[name].delete()
        mode = "MODE_CREATE_OR_REPLACE" if replace else "MODE_CREATE"
        new = {name: x for name, x in weights.items() if x.name not in kept}
        if new:
            targets = [Target(x.name, 0, mode, x.trainable) for x in new.values()]
            self._upload(Update(targets, [constant(model.weights[name]) for name in new]))
        for name in state & held.keys() if replace else ():
            with contextlib.suppress(NotFoundError):
                held[name].delete()
        lines = self._send(programs)
        for name in set(map(self._own, FUNCTIONS)) - programs.keys():
            with contextlib.suppress(NotFoundError):
                client.unpublish(name)
        if kept:
            lines.append(f"kept the server's values of {len(kept)} of {len(own)} weights")
        if others := held.keys() - own.keys() - state:
            lines.append(f"left {len(others)} other variables under {self._own('')}")
        return lines

    def with_constants(self, only: str | None = None) -> list[str]:
        """The functions share one copy of the weights."""
        weights = {name: constant(x) for name, x in self.model.weights.items()}
        large = {name: Kept(x) for name, x in weights.items() if not x.is_fixed}
        copies = self._upload(large) if large else {}
        lines = self._send(self._programs(weights | copies, only))
        for copy in copies.values():
            copy.free()
        return lines

    def _upload(self, structure: Any) -> Any:
        return self.client._session.run(structure, self.client._session.long_call(None))

    def _own(self, name: str) -> str:
        return f"{self.name}/{name}"

    def _programs(self, weights: Any, only: str | None = None) -> dict[str, Any]:
        functions = functions_of(self.model, weights, self.loss, self.optimizer)
        traced = {
            self._own(name): build() for name, build in functions.items() if only in (name, None)
        }
        return {
            name: publication_of(x.trace, name, x.input_names, self._source)
            for name, x in traced.items()
        }

    def _send(self, programs: dict[str, Any]) -> list[str]:
        session = self.client._session
        for program in programs.values():
            session.execute(program, session.long_call(None))
        return [f"published {name}" for name in programs]
