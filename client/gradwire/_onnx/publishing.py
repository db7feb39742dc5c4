"""Puts a model's weights and functions on a server."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from gradwire._base.errors import AbortedError, InvalidArgumentError, NotFoundError
from gradwire._connection.client import Client, Variable
from gradwire._connection.functions import publication_of
from gradwire._declarations.optimizers import STATE_SUFFIXES
from gradwire._graph.nodes import Kept, Stored
from gradwire._graph.operands import require_text
from gradwire._graph.program import Program
from gradwire._graph.updates import require_like
from gradwire._onnx.functions import FUNCTIONS, Traced, functions_of
from gradwire._onnx.held import Held, source_of
from gradwire._onnx.model import Model
from gradwire._onnx.tensors import constant
from gradwire.v1.service_pb2 import RunRequest
from gradwire.v1.state_pb2 import Bundle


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
    def _digest(self) -> str:
        return self.model._digest()

    def is_taken(self) -> bool:
        """Whether another file is published under the name."""
        return self._held().is_from_another_file(self._digest)

    def variables(self) -> dict[str, Variable]:
        """The server's, by the model's names."""
        model, held = self.model, self._held()
        found = held.with_merged()
        spread = {x.weight for k, x in model._copies.items() if k in found} - model._in_file.keys()
        covered = {*found, *held.merged(), *spread}
        if missing := [self._own(name) for name in model.weights if name not in covered]:
            raise NotFoundError(
                f"the server lacks the variables {missing!r:.200}; is {self.name!r} the name that "
                f"{model._file!r} was published under?"
            )
        return {name: found[name] for name in (*model.weights, *model._copies) if name in found}

    def with_variables(self, *, replace: bool) -> list[str]:
        """All or nothing. Without `replace`, the server's weights win over the file's."""
        held = self._held()
        while True:
            try:
                return self._publish_over(held, replace)
            except AbortedError:
                # Workers that start together may each publish the same file.
                before, held = held, self._held()
                if held.source == before.source:
                    raise

    def with_constants(self, only: str | None = None) -> list[str]:
        """The functions share one copy of the weights."""
        model, session = self.model, self.client._session
        trainable = set(model.trainable)
        arrays = {k: x for k, x in model.weights.items() if x.size > 1 or k in trainable}
        kept = {name: Kept(constant(x)) for name, x in arrays.items()}
        copies = session.run(kept, session.long_call(None)) if kept else {}
        functions = self._traced(model, copies, only)
        for name, x in functions.items():
            program = publication_of(x.trace, name, x.input_names, self._digest)
            session.execute(program, session.long_call(None))
        for copy in copies.values():
            copy.free()
        return [f"published {name}" for name in functions]

    def _publish_over(self, held: Held, is_replacing: bool) -> list[str]:
        if not is_replacing and held.is_from_another_file(self._digest):
            raise InvalidArgumentError(
                f"{self.name!r} is published from another file than {self.model._file!r}; "
                "--replace replaces it, and discards its trained weights"
            )
        apart = set() if is_replacing else held.copies_apart()
        model = self.model._with(self.model._choice, apart)
        kept = {} if is_replacing else held.variables
        merged = {} if is_replacing else held.merged()
        frozen = set() if is_replacing else held.frozen_by_hand()
        frozen -= set(model.trainable if model._choice.train else ())
        weights = self._as_variables(model, kept, frozen)
        functions = self._traced(model, weights)
        values = {
            name: array if (origin := merged.get(name)) is None else held.fetch(origin)
            for name, array in model.weights.items()
            if name not in kept
        }
        bundle = Bundle(
            delete_functions=[x for x in map(self._own, FUNCTIONS) if x not in functions],
            set_variables=map(self._own, values),
            keep_variables=[x.name for name, x in weights.items() if name in kept],
            trainable=[x.name for x in weights.values() if x.trainable],
            delete_variables=[self._own(x) for x in model._found.names if x not in weights],
            if_function=self._own("forward"),
            if_source=held.source,
        )
        self._send(bundle, functions, source_of(model, self._digest, frozen), list(values.values()))

        lines = [f"published {name}" for name in functions]
        train = functions.get(self._own("train"))
        trained = train.trained if train else [x for x in weights.values() if x.trainable]
        count = sum(model.weights[x.name[len(self._own("")) :]].size for x in trained)
        lines.append(f"{count} parameters train, in {len(trained)} of {len(weights)} weights")
        if bundle.keep_variables:
            count = len(bundle.keep_variables)
            lines.append(f"kept the server's values of {count} of {len(weights)} weights")
        if count := len(frozen.intersection(model.trainable)):
            lines.append(f"{count} weights stay frozen, as the server holds them; see --train")
        if apart:
            lines.append(
                f"{len(apart)} tied copies, such as {min(apart)!r}, stay apart, as the server "
                "holds values of their own for them"
            )
        own = set(model._found.names)
        state = {name + suffix for name in own for suffix in STATE_SUFFIXES}
        if others := held.variables.keys() - own - state:
            lines.append(f"left {len(others)} other variables under {self._own('')}")
        return lines + (list(model._found.notes()) if train else [])

    def _as_variables(
        self, model: Model, kept: Mapping[str, Variable], frozen: set[str]
    ) -> dict[str, Stored]:
        trainable, weights = set(model.trainable) - frozen, {}
        for name, array in model.weights.items():
            weights[name] = new = Stored(
                self._own(name), array.dtype, array.shape, 0, trainable=name in trainable
            )
            if (old := kept.get(name)) is not None:
                label = f"the file's weight for {new.name!r} (which --replace overwrites)"
                require_like(label, new, old.dtype, old.shape)
        return weights

    def _send(
        self, bundle: Bundle, functions: Mapping[str, Traced], source: str, values: list[Any]
    ) -> None:
        whole = Program(b"", list(map(constant, values)), uses_lease=True, may_update=True)
        for name, x in functions.items():
            program = publication_of(x.trace, name, x.input_names, source)
            bundle.functions.append(program.encoded)
            bundle.constant_counts.append(len(program.arguments))
            whole.arguments += program.arguments
            whole.steps = [*whole.steps, *program.steps]
        session, encoded = self.client._session, RunRequest(bundle=bundle).SerializeToString()
        session.execute(replace(whole, encoded=encoded), session.long_call(None))

    def _held(self) -> Held:
        return Held(self.client, self.model, self.name)

    def _own(self, name: str) -> str:
        return f"{self.name}/{name}"

    def _traced(self, model: Model, weights: Any, only: str | None = None) -> dict[str, Traced]:
        functions = functions_of(model, weights, self.loss, self.optimizer)
        return {self._own(k): build() for k, build in functions.items() if only in (k, None)}
