"""Puts a model's weights and functions on a server."""

import contextlib
from dataclasses import dataclass
from typing import Any, NamedTuple

from gradwire._base.errors import InvalidArgumentError, NotFoundError
from gradwire._connection.client import Client
from gradwire._connection.functions import publication_of
from gradwire._declarations.optimizers import STATE_SUFFIXES
from gradwire._graph.nodes import Kept, Stored, Target, Update
from gradwire._graph.operands import require_text
from gradwire._graph.updates import require_like
from gradwire._onnx.functions import FUNCTIONS, functions_of
from gradwire._onnx.model import Model
from gradwire._onnx.tensors import constant
from gradwire.v1.state_pb2 import ListFunctionsRequest, ListFunctionsResponse


class Outcome(NamedTuple):
    functions: list[str]
    # How many weights the server had already, and how many other variables are under the name.
    kept: int = 0
    others: int = 0


@dataclass
class Publisher:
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
        session, request = self.client._session, ListFunctionsRequest(name=self._own("forward"))
        try:
            reply = session.ask("ListFunctions", request, session.call(None))
        except NotFoundError:
            return False
        return ListFunctionsResponse.FromString(reply).functions[0].source != self._source

    def with_variables(self, *, replace: bool) -> Outcome:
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
            client.run(Update(targets, [constant(model.weights[name]) for name in new]))
        for name in state & held.keys() if replace else ():
            with contextlib.suppress(NotFoundError):
                held[name].delete()
        self._send(programs)
        for name in set(map(self._own, FUNCTIONS)) - programs.keys():
            with contextlib.suppress(NotFoundError):
                client.unpublish(name)
        return Outcome(list(programs), len(kept), len(held.keys() - own.keys() - state))

    def with_constants(self, functions: tuple[str, ...] = FUNCTIONS) -> Outcome:
        """The functions share one copy of the weights."""
        weights = {name: constant(x) for name, x in self.model.weights.items()}
        large = {name: Kept(x) for name, x in weights.items() if not x.is_fixed}
        copies = self.client.run(large) if large else {}
        self._send(programs := self._programs(weights | copies, functions))
        for copy in copies.values():
            copy.free()
        return Outcome(list(programs))

    def _own(self, name: str) -> str:
        return f"{self.name}/{name}"

    def _programs(self, weights: Any, wanted: tuple[str, ...] = FUNCTIONS) -> dict[str, Any]:
        functions = functions_of(self.model, weights, self.loss, self.optimizer)
        traced = {self._own(name): build() for name, build in functions.items() if name in wanted}
        return {
            name: publication_of(x.trace, name, x.input_names, self._source)
            for name, x in traced.items()
        }

    def _send(self, programs: dict[str, Any]) -> None:
        session = self.client._session
        for program in programs.values():
            session.execute(program, session.call(None))
