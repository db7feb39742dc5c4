"""Puts a model's weights and functions on a server."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from gradwire._connection.client import Client, Variable
from gradwire._connection.functions import publication_of, send_labelled
from gradwire._graph.encoding import EncodedProgram
from gradwire._graph.nodes import Kept, Stored
from gradwire._graph.operands import require_text
from gradwire._graph.updates import require_like
from gradwire._onnx.chosen_gradients import ChosenGradients, weights_among
from gradwire._onnx.derivatives import DERIVATIVES, Derivatives
from gradwire._onnx.functions import FUNCTIONS, Traced
from gradwire._onnx.held import Held, new_layers_in, source_of
from gradwire._onnx.model import Model
from gradwire._onnx.recipe import Recipe
from gradwire._onnx.stepping import CALLS, PENDING
from gradwire._onnx.tensors import constant
from gradwire._shared.declarations.optimizers import (
    ACCUMULATED_ROWS,
    ACCUMULATED_SUM,
    STATE_SUFFIXES,
)
from gradwire._shared.errors import (
    AbortedError,
    InvalidArgumentError,
    NotFoundError,
    ResourceExhaustedError,
)
from gradwire.v1.service_pb2 import RunRequest
from gradwire.v1.state_pb2 import Bundle

_EVERY = (*FUNCTIONS, *DERIVATIVES)
_REFUSALS = InvalidArgumentError, ResourceExhaustedError
_PLAIN = "no head and no adapters"
_OF_NEW_LAYER = re.compile(r"head\.(weight|bias)(_\d+)?|.*\.lora_[AB]")


@dataclass
class Publisher:
    """`model` is what `recipe.load` gave. The methods that publish give lines that tell of it."""

    client: Client
    model: Model
    name: str
    recipe: Recipe
    # Takes the model, its weights, its name and the recipe.
    functions: Callable[[Model, Any, str, Recipe], Derivatives] = Derivatives

    def __post_init__(self) -> None:
        require_text("the model's name", self.name)

    @cached_property
    def _digest(self) -> str:
        return self.model._digest()

    def is_taken(self) -> bool:
        """Whether another file, or this one with other new layers, is published under the name."""
        held = self._held()
        return held.has_other_layers(self.recipe) or held.is_from_another_file(self._digest)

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

    def with_variables(self, *, replace: bool, only: Collection[str] = _EVERY) -> list[str]:
        """All or nothing. Without `replace`, the server's weights win over the file's.

        A model with no "forward" among its functions keeps no record of its file, so it is for a
        name that nobody else uses.
        """
        held = self._held()
        while True:
            try:
                return self._publish_over(held, replace, only)
            except AbortedError:
                # Workers that start together may each publish the same file.
                before, held = held, self._held()
                if held.source == before.source:
                    raise

    def with_constants(self, only: Collection[str] = _EVERY) -> list[str]:
        """The functions share one copy of the weights."""
        with uploaded(self.client, self.model, self.model._settings()) as weights:
            functions, left_out = self._traced(self.model, weights, only)
            for name, x in functions.items():
                try:
                    self._send_alone(name, x)
                except _REFUSALS as error:
                    if name not in map(self._own, DERIVATIVES):
                        raise
                    left_out[name] = error
        return _listed(functions, left_out)

    def with_gradients_for(self, tensors: Sequence[str]) -> None:
        """Just "gradients", on constants, and for these tensors of the graph."""
        built_in = self.model._settings() - weights_among(self.model, tensors)
        with uploaded(self.client, self.model, built_in) as weights:
            functions = ChosenGradients(self.model, weights, self.name, self.recipe, tensors)
            self._send_alone(self._own("gradients"), functions.gradients())

    def delete(self) -> None:
        """The model's functions, its weights, and all that training has added to those."""
        names = *self.model._found.names, CALLS, PENDING
        self._send(Bundle(delete_variables=map(self._own, names)), {}, "", [])

    def _require_same_model(self, held: Held) -> None:
        if held.has_other_layers(self.recipe):
            was, now = new_layers_in(held.source).flags(), self.recipe.new_layers().flags()
            raise InvalidArgumentError(
                f"{self.name!r} is published with {was or _PLAIN}, and this has {now or _PLAIN}; "
                "give the same flags, or `gradwire export` it and then --replace it, which "
                "discards its trained weights"
            )
        if held.source is not None and held.is_from_another_file(self._digest):
            raise InvalidArgumentError(
                f"{self.name!r} is published from another file than {self.model._file!r}; "
                "--replace replaces it, and discards its trained weights"
            )

    def _publish_over(self, held: Held, is_replacing: bool, only: Collection[str]) -> list[str]:
        if not is_replacing:
            self._require_same_model(held)
        apart = set() if is_replacing else held.copies_apart()
        model = self.model._with(self.model._choice, apart) if apart else self.model
        kept = {} if is_replacing else held.variables
        merged = {} if is_replacing else held.merged()
        frozen = set() if is_replacing else held.frozen_by_hand()
        frozen -= set(model.trainable if model._choice.train else ())
        weights = self._as_variables(model, kept, frozen)
        # Under a name that others use, any variable may be assigned later.
        fixed = set() if "forward" in only else model._settings()
        read = {k: x for k, x in weights.items() if k not in fixed}
        functions, left_out = self._traced(model, read, only)
        train = functions.get(self._own("train"))
        stale = self._stale_state(held, train, is_replacing)
        stale += [x for x in model._found.names if x not in weights]
        values = {
            name: array if (origin := merged.get(name)) is None else held.fetch(origin)
            for name, array in model.weights.items()
            if name not in kept
        }
        bundle = Bundle(
            set_variables=map(self._own, values),
            keep_variables=[x.name for name, x in weights.items() if name in kept],
            trainable=[x.name for x in weights.values() if x.trainable],
            delete_variables=map(self._own, dict.fromkeys(stale)),
            if_function=self._own("forward"),
            if_source=held.source,
        )
        source = source_of(model, self._digest, frozen, self.recipe) if "forward" in only else ""
        left_out |= self._send_what_fits(bundle, functions, source, list(values.values()))

        lines = _listed(functions, left_out)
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
        if not is_replacing and any(x.endswith(ACCUMULATED_SUM) for x in stale):
            lines.append("deleted the accumulated gradients that no step would apply now")
        if is_replacing and held.has_other_layers(self.recipe):
            was = new_layers_in(held.source).flags() or _PLAIN
            lines.append(f"discarded the weights that were published with {was}")
        own = {*model._found.names, *stale, CALLS, PENDING}
        state = {name + suffix for name in own for suffix in STATE_SUFFIXES}
        if others := held.variables.keys() - own - state:
            lines.append(f"left {len(others)} other variables under {self._own('')}")
        return lines + (model._notes if train else [])

    def _stale_state(self, held: Held, train: Traced | None, is_replacing: bool) -> list[str]:
        """Left as they are, old gradients would join a much later step."""
        if is_replacing:
            old = held.variables if new_layers_in(held.source).given() else ()
            lost = [x for x in old if _OF_NEW_LAYER.fullmatch(x) and x not in self.model.weights]
            return [CALLS, PENDING, *lost]
        if train is None:
            return []
        adding = {x.name for x in train.trained} if self.recipe.accumulate > 1 else set()
        idle = [x for x in self.model._found.names if self._own(x) not in adding]
        names = [x + suffix for x in idle for suffix in (ACCUMULATED_SUM, ACCUMULATED_ROWS)]
        return [x for x in names + [PENDING] * (not adding) if x in held.variables]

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

    def _send_what_fits(
        self, bundle: Bundle, functions: Mapping[str, Traced], source: str, values: list[Any]
    ) -> dict[str, Exception]:
        """A server with no room for the derivatives still gets the rest. Gives why it had none."""
        spare = [name for name in map(self._own, DERIVATIVES) if name in functions]
        try:
            self._send(bundle, functions, source, values)
        except _REFUSALS as error:
            if not spare:
                raise
            rest = {name: x for name, x in functions.items() if name not in spare}
            self._send(bundle, rest, source, values)
            return dict.fromkeys(spare, error)
        return {}

    def _send(
        self, bundle: Bundle, functions: Mapping[str, Traced], source: str, values: list[Any]
    ) -> None:
        """The model's other functions are deleted."""
        others = [name for name in map(self._own, _EVERY) if name not in functions]

        def publication(is_labelled: bool) -> EncodedProgram:
            request = RunRequest(bundle=bundle)
            request.bundle.delete_functions.extend(others)
            whole = EncodedProgram(
                b"", list(map(constant, values)), uses_lease=True, may_update=True
            )
            for name, x in functions.items():
                program = publication_of(x.trace, name, x.parameters, source, is_labelled)
                request.bundle.functions.append(program.encoded)
                request.bundle.constant_counts.append(len(program.arguments))
                whole.arguments += program.arguments
                whole.steps = [*whole.steps, *program.steps]
            return replace(whole, encoded=request.SerializeToString())

        session = self.client._session
        send_labelled(session, publication, session.long_call(None))

    def _send_alone(self, name: str, function: Traced) -> None:
        session = self.client._session
        read = partial(publication_of, function.trace, name, function.parameters, self._digest)
        send_labelled(session, read, session.long_call(None))

    def _held(self) -> Held:
        return Held(self.client, self.model, self.name)

    def _own(self, name: str) -> str:
        return f"{self.name}/{name}"

    def _traced(
        self, model: Model, weights: Any, only: Collection[str]
    ) -> tuple[dict[str, Traced], dict[str, Exception]]:
        """Also why a derivative cannot be built, which is no reason to refuse the model."""
        functions = self.functions(model, weights, self.name, self.recipe)
        names = [name for name in functions.names if name in only]
        # The last is refused for the most reasons, which should not wait for the other traces.
        traced = {name: getattr(functions, name)() for name in reversed(names)}
        found, left_out = {self._own(name): traced[name] for name in names}, dict[str, Exception]()
        for name in DERIVATIVES:
            try:
                if name in only and functions.float_inputs:
                    found[self._own(name)] = getattr(functions, name)()
            except InvalidArgumentError as error:
                left_out[self._own(name)] = error
        return found, left_out


@contextmanager
def uploaded(client: Client, model: Model, built_in: Collection[str]) -> Iterator[dict[str, Any]]:
    """The model's other weights, as resident tensors."""
    session = client._session
    kept = {k: Kept(constant(x)) for k, x in model.weights.items() if k not in built_in}
    copies = session.run(kept, session.long_call(None)) if kept else {}
    yield copies
    for copy in copies.values():
        copy.free()


def _listed(functions: Collection[str], left_out: Mapping[str, Exception]) -> list[str]:
    lines = [f"published {name}" for name in functions if name not in left_out]
    return lines + [f"left out {name}: {error}" for name, error in left_out.items()]
