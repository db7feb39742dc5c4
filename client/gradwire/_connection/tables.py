"""Finds and makes keyed tables, in blocking form."""

import numbers
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from gradwire._connection import variables
from gradwire._connection.session import Session
from gradwire._graph import builders
from gradwire._graph.nodes import Constant, Expression, Stored, Target, Update
from gradwire._graph.operands import is_integer, require_text
from gradwire._shared.call import Call
from gradwire._shared.declarations.spec import require
from gradwire._shared.errors import InvalidArgumentError, NotFoundError, PermissionDeniedError
from gradwire._shared.tables import require_settings, shared_settings
from gradwire._shared.tensors import DTYPES, DType
from gradwire.v1.state_pb2 import ListVariablesResponse, TableSettings, VariableInfo

# A caller that leaves these as they are takes a table with whatever it was made with.
USUAL = TableSettings(init_std=0.01, shards=1)


class BaseTable(Stored):
    __slots__ = ("_info", "_session")

    def __init__(self, session: Session, info: VariableInfo, epoch: int) -> None:
        shape: Any = None, info.shape.dim[1].size
        super().__init__(info.name, DTYPES[info.dtype], shape, epoch, trainable=info.trainable)
        # As the server listed it then.
        self._session, self._info = session, info

    def __repr__(self) -> str:
        kind = f"{self.dtype.name}[any key, {self.shape[1]}]"
        return f"<gradwire.{type(self).__name__} {self.name!r} {kind}>"

    def __getitem__(self, keys: Any) -> Expression:
        is_keys = not isinstance(keys, (tuple, slice)) and keys is not None and keys is not ...
        require(is_keys, "the index of a keyed table", keys, "keys")
        return builders.gather_v2(self, keys, 0)

    def __len__(self) -> NoReturn:
        raise TypeError(f"{self!r} has no length; count() asks the server for its rows")

    def __iter__(self) -> NoReturn:
        raise TypeError(f"{self!r} cannot be iterated; save it to see its keys and rows")

    def __copy__(self) -> "BaseTable":
        return self

    def __deepcopy__(self, memo: object) -> "BaseTable":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        info = self._info.SerializeToString()
        return variables._unpickled, (type(self), self._session, info, self._epoch)


_Table = TypeVar("_Table", bound=BaseTable)
Make = Callable[[Session, VariableInfo, int], _Table]


def settings_of(
    label: str, dim: Any, dtype: DTypeLike, init_std: Any, seed: Any, max_rows: Any
) -> tuple[DType, TableSettings]:
    require(is_integer(dim), f"{label}: dim", dim, "a positive integer")
    require(isinstance(init_std, numbers.Real), f"{label}: init_std", init_std, "a number")
    require(
        is_integer(seed) and 0 <= seed < 2**64, f"{label}: seed", seed, "an integer in [0, 2^64)"
    )
    is_limit = max_rows is None or (is_integer(max_rows) and 0 < max_rows < 2**63)
    require(is_limit, f"{label}: max_rows", max_rows, "a positive integer, or None")
    try:
        dtype = np.dtype(dtype)
    except TypeError:
        raise InvalidArgumentError(f"{label}: dtype is {dtype!r}, expected a float's") from None
    given = {"init_std": float(init_std), "seed": int(seed), "max_rows": int(max_rows or 0)}
    return dtype, TableSettings(**given, shards=1)  # type: ignore[arg-type]


def get_or_create(
    session: Session,
    make: Make[_Table],
    name: str,
    dim: int,
    dtype: DType,
    settings: TableSettings,
    call: Call,
) -> _Table:
    require_settings("table", settings, dtype, dim)
    if (table := find(session, make, require_text("table: name", name), call)) is None:
        target = Target(name, 0, "MODE_CREATE", table=settings.SerializeToString())
        try:
            session.run(Update([target], [Constant(np.zeros((0, dim), dtype), dtype)]), call)
        except PermissionDeniedError as error:
            address = session.connection.address
            raise PermissionDeniedError(
                f"the server at {address} has no table {name!r} yet, and {error}"
            ) from None
        table = _made(session, make, variables.described(session, name, call))
    require_as_asked(table, dim, dtype, settings)
    return table


def find(session: Session, make: Make[_Table], name: str, call: Call) -> _Table | None:
    try:
        return _made(session, make, variables.described(session, name, call))
    except NotFoundError:
        return None


def require_as_asked(table: BaseTable, dim: int, dtype: DType, settings: TableSettings) -> None:
    label, held = f"the table {table.name!r}", table._info.table
    require(table.shape[1] == dim, f"{label}: dim", dim, f"its {table.shape[1]}")
    require(table.dtype == dtype, f"{label}: dtype", dtype.name, f"its {table.dtype.name}")
    for name, own in shared_settings(held).items():
        came = getattr(settings, name)
        require(came in (own, getattr(USUAL, name)), f"{label}: {name}", came, f"its {own or None}")


def present(table: BaseTable, call: Call) -> VariableInfo:
    """As the server has it now. It is an error if the server has lost updates since."""
    return variables.described(table._session, table.name, call, table._epoch).variables[0]


def count(table: BaseTable, call: Call) -> int:
    return present(table, call).shape.dim[0].size


def _made(session: Session, make: Make[_Table], listed: ListVariablesResponse) -> _Table:
    info = listed.variables[0]
    if not info.HasField("table"):
        raise InvalidArgumentError(
            f"{info.name!r} is a plain variable, expected a keyed table; get it by client.variable"
        )
    return make(session, info, listed.epoch)
