"""Finds, makes and deletes variables, in blocking form."""

from collections.abc import Callable
from typing import Any, TypeVar

from gradwire._connection.session import Session
from gradwire._graph.nodes import Target, Update
from gradwire._graph.operands import require_text, to_expression
from gradwire._graph.updates import Assignable, require_like
from gradwire._shared.call import Call
from gradwire._shared.declarations.spec import require
from gradwire._shared.errors import InvalidArgumentError, NotFoundError
from gradwire._shared.tensors import DTYPES, describe
from gradwire.v1.state_pb2 import (
    DeleteVariableRequest,
    ListVariablesRequest,
    ListVariablesResponse,
    VariableInfo,
)


class BaseVariable(Assignable):
    __slots__ = ("_session",)

    def __init__(self, session: Session, info: VariableInfo, epoch: int) -> None:
        shape = tuple([dim.size for dim in info.shape.dim])
        super().__init__(info.name, DTYPES[info.dtype], shape, epoch, trainable=info.trainable)
        self._session = session

    def __repr__(self) -> str:
        return f"<gradwire.{type(self).__name__} {self.name!r} {self.dtype.name}{list(self.shape)}>"

    def __copy__(self) -> "BaseVariable":
        return self

    def __deepcopy__(self, memo: object) -> "BaseVariable":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        described = describe(self.dtype, self.shape)
        info = VariableInfo(
            name=self.name,
            dtype=described.dtype,
            shape=described.tensor_shape,
            trainable=self.trainable,
        )
        return _unpickled, (type(self), self._session, info.SerializeToString(), self._epoch)


def _unpickled(kind: Any, session: Session, info: bytes, epoch: int) -> Any:
    return kind(session, VariableInfo.FromString(info), epoch)


_Variable = TypeVar("_Variable", bound=BaseVariable)
_Make = Callable[[Session, VariableInfo, int], _Variable]


def get_or_create(
    session: Session, make: _Make[_Variable], name: str, value: Any, trainable: bool, call: Call
) -> _Variable:
    require_text("variable: name", name)
    require(trainable in (True, False), "variable: trainable", trainable, "True or False")
    label = f"variable: initial_value for {name!r}"
    first = None if value is None else to_expression(label, value)
    try:
        listed = described(session, name, call)
    except NotFoundError:
        if first is None:
            raise
        session.run(Update([Target(name, 0, "MODE_CREATE", bool(trainable))], [first]), call)
        listed = described(session, name, call)
    if listed.variables[0].HasField("table"):
        raise InvalidArgumentError(
            f"{name!r} is a keyed table, expected a plain variable; get it by client.table"
        )
    # What this caller does not want trained stays out of its own updates.
    listed.variables[0].trainable &= bool(trainable)
    variable = make(session, listed.variables[0], listed.epoch)
    if first is not None:
        require_like(label, first, variable.dtype, variable.shape)
    return variable


def by_name(
    session: Session, make: _Make[Any], make_table: _Make[Any], prefix: str, call: Call
) -> dict[str, Any]:
    request = ListVariablesRequest(
        prefix=require_text("variables: prefix", prefix, may_be_empty=True)
    )
    found = {}
    while True:
        listed = _listed(session, request, call)
        for info in listed.variables:
            kind = make_table if info.HasField("table") else make
            found[info.name] = kind(session, info, listed.epoch)
        if not listed.has_more:
            return found
        request.after = listed.variables[-1].name


def described(session: Session, name: str, call: Call, *epochs: int) -> ListVariablesResponse:
    return _listed(session, ListVariablesRequest(name=name, epochs=epochs), call)


def delete(variable: Any, call: Call) -> None:
    """Or a keyed table."""
    request = DeleteVariableRequest(name=variable.name, epochs=[variable._epoch])
    variable._session.ask_once("DeleteVariable", request, call)


def _listed(session: Session, request: ListVariablesRequest, call: Call) -> ListVariablesResponse:
    return ListVariablesResponse.FromString(session.ask("ListVariables", request, call))
