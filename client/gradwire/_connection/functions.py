"""Functions that are traced and sent once, and those that are published, in blocking form."""

import functools
import inspect
import secrets
import threading
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, cast

from gradwire._connection.session import Session
from gradwire._graph.encoding import EncodedProgram
from gradwire._graph.inference import UnknownLengthError
from gradwire._graph.nodes import Constant, Expression, Kept, Placeholder, Resident, Update
from gradwire._graph.operands import require_text
from gradwire._graph.traces import Arguments, Trace, trace
from gradwire._shared.call import Call
from gradwire._shared.declarations.spec import MOST_KNOWN_VALUES, require
from gradwire._shared.errors import InvalidArgumentError, NotFoundError, ResourceExhaustedError
from gradwire._shared.sized_cache import SizedCache
from gradwire._shared.structure import leaves
from gradwire._shared.tensors import DTYPE_CODES, describe
from gradwire.v1.service_pb2 import RunRequest
from gradwire.v1.state_pb2 import Parameter, Publication
from gradwire.v1.tensor_pb2 import Tensor

# Up to this size an array is written into the program, where the planner can read it as a shape.
_LARGEST_LITERAL = 8 * MOST_KNOWN_VALUES
_MOST_TRACES = 256


class _Sendable(NamedTuple):
    """A trace's program, which names the resident copies of its larger arrays."""

    whole: bytes
    # What stands for it once the server has seen it.
    brief: bytes
    copies: list[Resident]


class _Traced:
    def __init__(self, read: Trace) -> None:
        self.trace = read
        self.sendable: _Sendable | None = None
        self.lock = threading.Lock()


class BaseFunction:
    def __init__(self, session: Session, fn: Callable[..., Any], check_numerics: bool) -> None:
        require(callable(fn), "function: fn", fn, "a function of expressions")
        functools.update_wrapper(cast(Any, self), fn, updated=())
        self._session = session
        self._fn = fn
        self._check_numerics = check_numerics
        self._signature = inspect.signature(fn)
        self._traces: SizedCache[_Traced] = SizedCache(_MOST_TRACES)
        self._needs_shapes: SizedCache[bool] = SizedCache(_MOST_TRACES)
        self._lock = threading.RLock()

    def __repr__(self) -> str:
        return f"<gradwire function {getattr(self._fn, '__qualname__', self._fn)}>"

    def _run(self, given: inspect.BoundArguments, call: Call) -> Any:
        traced, arguments = self._traced(given)
        inputs, known = traced.trace.bind(arguments.tensors), traced.sendable
        try:
            return self._send(traced, inputs, call)
        except NotFoundError as error:
            if not (known and any(copy._handle in str(error) for copy in known.copies)):
                raise
        # The server has restarted, or the lease has run out.
        with traced.lock:
            traced.sendable = None if traced.sendable is known else traced.sendable
        return self._send(traced, inputs, call)

    def _publish(self, name: str, given: inspect.BoundArguments, call: Call) -> None:
        require_text("publish: name", name)
        traced, arguments = self._traced(given, may_fix_shapes=False)
        pairs = zip(self._input_names(given, arguments), traced.trace.inputs, strict=True)
        inputs = [parameter_of(*pair) for pair in pairs]
        for parameter, input in zip(inputs, traced.trace.inputs, strict=True):
            parameter.is_keys = input in traced.trace.key_inputs
        send_labelled(
            self._session, functools.partial(publication_of, traced.trace, name, inputs, ""), call
        )

    def _input_names(self, given: inspect.BoundArguments, arguments: Arguments) -> list[str]:
        for tensor in arguments.tensors:
            if tensor.label not in given.arguments:
                raise InvalidArgumentError(
                    f"publish: {tensor.label} is inside another argument, expected a parameter "
                    "for each tensor, since that names it"
                )
        return [tensor.label for tensor in arguments.tensors]

    def _traced(
        self, given: inspect.BoundArguments, *, may_fix_shapes: bool = True
    ) -> tuple[_Traced, Arguments]:
        """A function that unpacks an array, or takes its `len`, has a trace for each shape."""
        arguments = Arguments(given.arguments)

        def read(named: Any) -> Any:
            bound = inspect.BoundArguments(self._signature, named)
            return self._fn(*bound.args, **bound.kwargs)

        with self._lock:
            if (traced := self._traces.get(arguments.key)) is not None:
                return traced, arguments
            sized = arguments.key, *[x.tensor.shape for x in arguments.tensors]
            if not (may_fix_shapes and self._needs_shapes.get(arguments.key)):
                try:
                    self._traces.put(arguments.key, traced := _Traced(trace(read, arguments)))
                    return traced, arguments
                except UnknownLengthError:
                    if not may_fix_shapes:
                        raise
                    self._needs_shapes.put(arguments.key, True)
            if (traced := self._traces.get(sized)) is None:
                self._traces.put(sized, traced := _Traced(trace(read, arguments, is_sized=True)))
        return traced, arguments

    def _send(self, traced: _Traced, inputs: list[Any], call: Call) -> Any:
        with traced.lock:
            is_new = traced.sendable is None
            sendable = traced.sendable = traced.sendable or self._prepare(traced.trace, call)
        program = traced.trace.encoder.program(sendable.whole if is_new else sendable.brief, inputs)
        program.whole = sendable.whole
        program.uses_lease |= bool(sendable.copies)
        program.named = [x for x in traced.trace.closed_over.values() if isinstance(x, Resident)]
        return self._session.run_as(program, traced.trace.structure, call, self._check_numerics)

    def _prepare(self, read: Trace, call: Call) -> _Sendable:
        large = {
            position: Kept(x)
            for position, x in read.closed_over.items()
            if isinstance(x, Constant) and not _is_literal(x)
        }
        copies: dict[int, Resident] = self._session.run(large, call) if large else {}
        residents = {
            at: x for at, x in read.closed_over.items() if isinstance(x, Resident)
        } | copies
        places = _places(read, {at: Tensor(resident=x._handle) for at, x in residents.items()})
        brief = RunRequest(program_id=secrets.token_bytes(16)).SerializeToString()
        return _Sendable(read.encoder.encode(places) + brief, brief, list(copies.values()))


def parameter_of(name: str, input: Placeholder) -> Parameter:
    return Parameter(name=name, dtype=DTYPE_CODES[input.dtype], rank=len(input.shape))


def send_labelled(
    session: Session, publication: Callable[[bool], EncodedProgram], call: Call
) -> None:
    """A program that fits a message only without its labels is published without them."""
    try:
        session.execute(publication(True), call)
        return
    except ResourceExhaustedError as error:
        if "--max-message-size" not in str(error):
            raise
    session.execute(publication(False), call)


def publication_of(
    read: Trace, name: str, inputs: list[Parameter], source: str, is_labelled: bool
) -> EncodedProgram:
    outputs = _output_names(read.structure)
    request = RunRequest(
        publish=Publication(name=name, inputs=inputs, outputs=outputs, source=source)
    )
    large = {at: x for at, x in read.closed_over.items() if not _is_literal(x)}
    places = _places(read, {at: len(inputs) + i for i, at in enumerate(large)})
    labels = read.encoder.encode_labels() if is_labelled else b""
    encoded = read.encoder.encode(places) + labels + request.SerializeToString()
    program = read.encoder.program(encoded, list(large.values()))
    program.may_update = False
    return program


def _is_literal(tensor: Constant | Resident) -> bool:
    return isinstance(tensor, Constant) and tensor.nbytes <= _LARGEST_LITERAL


def _places(read: Trace, large: Mapping[int, int | Tensor]) -> dict[int, int | Tensor]:
    literals = {
        position: describe(x.dtype, x.shape, tensor_content=x.array.tobytes())
        for position, x in read.closed_over.items()
        if isinstance(x, Constant) and position not in large
    }
    return {**read.positions(), **literals, **large}


def _output_names(structure: Any) -> list[str]:
    if not isinstance(structure, dict):
        raise InvalidArgumentError(
            f"publish: the function returns {type(structure).__name__}, expected a dict"
        )
    names = []
    for name, value in structure.items():
        if isinstance(value, Expression) and not isinstance(value, Kept):
            names.append(require_text("publish: the name of an output", name))
        elif not all(x is None or isinstance(x, Update) for x in leaves(value)):
            raise InvalidArgumentError(
                f"publish: the output {name!r} is {value!r:.100}, "
                "expected one expression that is not kept, or updates"
            )
    return names
