"""Puts a model's weights and functions on a server."""

import contextlib
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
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

    @cached_property
    def _source(self) -> str:
        return self.model._digest()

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
        is_taken = self.is_taken()
        if is_taken and not replace:
            raise InvalidArgumentError(
                f"{self.name!r} is published from another file than {self.model._file!r}; "
                "--replace replaces it, and discards its trained weights"
            )
        held = self.client.variables(self._own(""))
        weights = self._as_variables({} if replace else held)
        # Whatever can be refused without the server is, before anything changes.
        programs = self._programs(weights)
        # Another file's functions must never see these weights.
        self._unpublish(keep=() if is_taken else programs)
        own = {x.name for x in weights.values()}
        state = {name + suffix for name in own for suffix in STATE_SUFFIXES} - own
        if replace:
            unlike = {x.name for x in weights.values() if not _is_like(x, held.get(x.name, x))}
            for name in (state | unlike) & held.keys():
                with contextlib.suppress(NotFoundError):
                    held[name].delete()
        if new := {name: x for name, x in weights.items() if replace or x.name not in held}:
            mode = "MODE_CREATE_OR_REPLACE" if replace else "MODE_CREATE"
            targets = [Target(x.name, 0, mode, x.trainable) for x in new.values()]
            self._upload(Update(targets, [constant(self.model.weights[name]) for name in new]))
        lines = self._send(programs)
        if kept := len(own) - len(new):
            lines.append(f"kept the server's values of {kept} of {len(own)} weights")
        if others := held.keys() - own - state:
            lines.append(f"left {len(others)} other variables under {self._own('')}")
        return lines

    def with_constants(self, only: str | None = None) -> list[str]:
        """The functions share one copy of the weights."""
        kept = {name: Kept(constant(x)) for name, x in self.model.weights.items() if x.size > 1}
        copies = self._upload(kept) if kept else {}
        lines = self._send(self._programs(copies, only))
        for copy in copies.values():
            copy.free()
        return lines

    def _as_variables(self, held: dict[str, Variable]) -> dict[str, Stored]:
        """One that the server holds as not trainable stays so."""
        trainable, weights = set(self.model.trainable), {}
        for name, array in self.model.weights.items():
            old = held.get(self._own(name))
            trains = name in trainable and (old is None or old.trainable)
            weights[name] = new = Stored(
                self._own(name), array.dtype, array.shape, 0, trainable=trains
            )
            if old is not None:
                label = f"the file's weight for {new.name!r} (which --replace overwrites)"
                require_like(label, new, old.dtype, old.shape)
        return weights

    def _unpublish(self, keep: Collection[str]) -> None:
        # The first tells which file the weights are from, so it goes last.
        for name in map(self._own, reversed(FUNCTIONS)):
            if name not in keep:
                with contextlib.suppress(NotFoundError):
                    self.client.unpublish(name)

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


def _is_like(a: Stored, b: Stored) -> bool:
    return (a.dtype, a.shape) == (b.dtype, b.shape)
