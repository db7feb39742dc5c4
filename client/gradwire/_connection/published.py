"""Calls published functions by name, in blocking form."""

from typing import Any

import numpy as np

from gradwire._connection.session import Session
from gradwire._graph.encoding import EncodedProgram
from gradwire._graph.keys import to_keys
from gradwire._graph.nodes import Constant, Expression, Placeholder, Resident
from gradwire._graph.operands import (
    converted_numbers,
    has_dtype,
    require_text,
    to_expression,
    to_tensor,
)
from gradwire._graph.unapplied import require_none_dropped_in
from gradwire._shared.call import Call
from gradwire._shared.errors import AbortedError, InvalidArgumentError, NotFoundError
from gradwire._shared.sized_cache import SizedCache
from gradwire._shared.tensors import DTYPES, INTEGERS, Array, DType
from gradwire._shared.wire import all_inputs
from gradwire.v1.service_pb2 import RunRequest
from gradwire.v1.state_pb2 import (
    DeleteFunctionRequest,
    ListFunctionsRequest,
    ListFunctionsResponse,
)

_MOST_KNOWN = 1024
# An input's dtype, and whether it holds keys.
_Kind = tuple[DType | None, bool]


class Published:
    def __init__(self, session: Session) -> None:
        self._session = session
        # By name: the kinds of a function's inputs, and the epoch in which it had them.
        self._known: SizedCache[tuple[dict[str, _Kind], int]] = SizedCache(_MOST_KNOWN)

    def call(self, name: str, inputs: dict[str, Any], call: Call) -> dict[str, Array]:
        if (known := self._known.get(require_text("call: name", name))) is None:
            return self._call(name, inputs, self._describe(name, call), call)
        try:
            return self._call(name, inputs, known, call)
        except InvalidArgumentError:
            # It may have been published again, with other inputs.
            if (fresh := self._describe(name, call))[0] == known[0]:
                raise
        return self._call(name, inputs, fresh, call)

    def delete(self, name: str, call: Call) -> None:
        request = DeleteFunctionRequest(name=require_text("unpublish: name", name))
        self._session.ask_once("DeleteFunction", request, call)

    def listed(self, name: str, call: Call) -> ListFunctionsResponse:
        request = ListFunctionsRequest(name=require_text("the function's name", name))
        return ListFunctionsResponse.FromString(self._session.ask("ListFunctions", request, call))

    def _describe(self, name: str, call: Call) -> tuple[dict[str, _Kind], int]:
        listed = self.listed(name, call)
        inputs = all_inputs(listed.functions[0])
        kinds: dict[str, _Kind] = {x.name: (DTYPES[x.dtype], x.is_keys) for x in inputs}
        known = kinds, listed.epoch
        self._known.put(name, known)
        return known

    def _call(
        self, name: str, inputs: dict[str, Any], known: tuple[dict[str, _Kind], int], call: Call
    ) -> dict[str, Array]:
        kinds, epoch = known
        require_none_dropped_in(epoch)
        arguments = [
            _converted(f"{name!r}: the input {k!r}", x, *kinds.get(k, (None, False)))
            for k, x in inputs.items()
        ]
        encoded = RunRequest(function=name, argument_names=list(inputs)).SerializeToString()
        program = EncodedProgram(encoded, [*arguments], may_update=True, epoch=epoch)
        program.uses_lease = any(isinstance(x, Resident) for x in arguments)
        try:
            arrays, outline, _ = self._session.execute(program, call)
        except (AbortedError, NotFoundError):
            self._known.discard(name)
            raise
        return dict(zip(outline.names, arrays, strict=True))


def _converted(label: str, value: Any, dtype: DType | None, is_keys: bool) -> Constant | Resident:
    """Numbers take the dtype, and so do integers of any other, if they fit it."""
    if isinstance(value, Resident):
        return value
    if is_keys and isinstance(keys := to_keys(label, value), Constant) and keys.dtype == dtype:
        return keys
    value = value.item() if isinstance(value, np.generic) else value
    tensor = to_tensor(label, value) if has_dtype(value) else to_expression(label, value, dtype)
    if not isinstance(tensor, Constant):
        raise InvalidArgumentError(f"{label} is {tensor!r}, expected an array or a number")
    if dtype is not None and dtype != tensor.dtype and {dtype, tensor.dtype} <= {*INTEGERS}:
        return Constant(converted_numbers(label, tensor.array, dtype), dtype)
    if dtype is not None and dtype != tensor.dtype != given_dtype(tensor):
        # The server would see the dtype that it travels in.
        raise InvalidArgumentError(f"{label} is {given_dtype(tensor).name}, expected {dtype.name}")
    return tensor


def given_dtype(x: Expression) -> DType:
    """The caller's own, which for small integers is not the expression's."""
    if isinstance(x, Placeholder):
        return x.given_dtype
    return x.array.dtype.newbyteorder("=") if isinstance(x, Constant) else x.dtype
