"""The asyncio client: the same session, driven from threads so that no copy blocks the loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any, Self, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from gradwire._connection import tables, variables, weights
from gradwire._connection.client import BaseClient
from gradwire._connection.functions import BaseFunction
from gradwire._connection.session import Handle, Session
from gradwire._connection.tables import BaseTable
from gradwire._connection.variables import BaseVariable
from gradwire._connection.weights import FilePath
from gradwire._graph.nodes import Kept
from gradwire._graph.operands import Operand, to_expression
from gradwire._shared.call import Call
from gradwire._shared.tensors import Array
from gradwire.v1.service_pb2 import GetInfoResponse

_Subject = TypeVar("_Subject")
_Result = TypeVar("_Result")

_MOST_CALLS_IN_FLIGHT = 256


@cache
def _threads() -> ThreadPoolExecutor:
    # Not the loop's own executor: it is small, and the application needs it.
    return ThreadPoolExecutor(_MOST_CALLS_IN_FLIGHT, thread_name_prefix="gradwire-async")


async def _in_thread(work: Callable[[Call], _Result], call: Call) -> _Result:
    try:
        return await asyncio.wrap_future(_threads().submit(work, call))
    except asyncio.CancelledError:
        call.cancel()
        raise


async def _awaited(
    session: Session,
    method: Callable[[_Subject, Call], Any],
    subject: _Subject,
    timeout: float | None = None,
) -> Any:
    return await _in_thread(partial(method, subject), session.call(timeout, cancellable=True))


class AsyncRemoteTensor(Handle):
    """A `RemoteTensor` whose methods are awaited."""

    __slots__ = ()

    async def numpy(self) -> Array:
        """Downloads the values."""
        array: Array = await _awaited(self._session, self._session.run, self)
        return array

    async def free(self) -> None:
        """Frees the tensor now. Freeing it again does nothing."""
        if self._session.can_free(self):
            await _awaited(self._session, self._session.free, self)


class AsyncVariable(BaseVariable):
    """A `Variable` whose `numpy` and `delete` are awaited."""

    __slots__ = ()

    async def numpy(self) -> Array:
        """Downloads the values."""
        array: Array = await _awaited(self._session, self._session.run, self)
        return array

    async def delete(self) -> None:
        """Removes it from the server, with its optimizers' state."""
        await _awaited(self._session, variables.delete, self)


class AsyncTable(BaseTable):
    """A `Table` whose `count` and `delete` are awaited."""

    __slots__ = ()

    async def count(self) -> int:
        """The number of rows that are stored."""
        rows: int = await _awaited(self._session, tables.count, self)
        return rows

    async def delete(self) -> None:
        """Removes it from the server, with its optimizers' state."""
        await _awaited(self._session, variables.delete, self)


class AsyncFunction(BaseFunction):
    """What `AsyncClient.function` gives. Its calls and `publish` are awaited."""

    async def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return await _awaited(self._session, self._run, self._signature.bind(*args, **kwargs))

    async def publish(self, name: str, /, *args: Any, **kwargs: Any) -> None:
        """Gives it a name on the server, for the dtypes and ranks of these example arguments."""
        given = self._signature.bind(*args, **kwargs)
        await _awaited(self._session, partial(self._publish, name), given)


class AsyncClient(BaseClient):
    """A `Client` whose methods are awaited. Cancelling a task cancels its call on the server."""

    _handle_type = AsyncRemoteTensor

    async def run(
        self, structure: Any, timeout: float | None = None, *, check_numerics: bool = False
    ) -> Any:
        """See `Client.run`."""
        run = partial(self._session.run, check_numerics=check_numerics)
        return await _awaited(self._session, run, structure, timeout)

    async def put(self, value: ArrayLike, timeout: float | None = None) -> AsyncRemoteTensor:
        """Uploads a tensor to stay on the server."""
        tensor: AsyncRemoteTensor = await self.run(
            Kept(to_expression("put: value", value)), timeout
        )
        return tensor

    async def variable(
        self, name: str, initial_value: Operand | None = None, *, trainable: bool = True
    ) -> AsyncVariable:
        """See `Client.variable`."""
        return await _in_thread(
            partial(
                variables.get_or_create,
                self._session,
                AsyncVariable,
                name,
                initial_value,
                trainable,
            ),
            self._session.call(None, cancellable=True),
        )

    async def table(
        self,
        name: str,
        dim: int,
        *,
        dtype: DTypeLike = np.float32,
        init_std: float = 0.01,
        seed: int = 0,
        max_rows: int | None = None,
    ) -> AsyncTable:
        """See `Client.table`."""
        asked = tables.settings_of("table", dim, dtype, init_std, seed, max_rows)
        return await _in_thread(
            partial(tables.get_or_create, self._session, AsyncTable, name, dim, *asked),
            self._session.call(None, cancellable=True),
        )

    async def variables(self, prefix: str = "") -> dict[str, Any]:
        """See `Client.variables`."""
        return await _in_thread(
            partial(variables.by_name, self._session, AsyncVariable, AsyncTable, prefix),
            self._session.call(None, cancellable=True),
        )

    @overload
    def function(
        self, fn: Callable[..., Any], *, check_numerics: bool = False
    ) -> AsyncFunction: ...

    @overload
    def function(
        self, *, check_numerics: bool = False
    ) -> Callable[[Callable[..., Any]], AsyncFunction]: ...

    def function(
        self, fn: Callable[..., Any] | None = None, *, check_numerics: bool = False
    ) -> Any:
        """See `Client.function`."""
        make = partial(AsyncFunction, self._session, check_numerics=check_numerics)
        return make if fn is None else make(fn)

    async def call(self, name: str, /, **inputs: ArrayLike) -> dict[str, Array]:
        """See `Client.call`."""
        return await _in_thread(
            partial(self._published.call, name, inputs), self._session.call(None, cancellable=True)
        )

    async def unpublish(self, name: str) -> None:
        """See `Client.unpublish`."""
        await _in_thread(
            partial(self._published.delete, name), self._session.call(None, cancellable=True)
        )

    async def save(self, path: FilePath, prefix: str = "", *, timeout: float | None = None) -> None:
        """See `Client.save`."""
        await _in_thread(
            partial(weights.save, self._session, path, prefix),
            self._session.long_call(timeout, cancellable=True),
        )

    async def load(self, path: FilePath, prefix: str = "", *, timeout: float | None = None) -> None:
        """See `Client.load`."""
        await _in_thread(
            partial(weights.load, [self._session], [path], prefix),
            self._session.long_call(timeout, cancellable=True),
        )

    async def checkpoint(self, *, timeout: float | None = None) -> str:
        """See `Client.checkpoint`."""
        return await _in_thread(
            self._checkpoint, self._session.long_call(timeout, cancellable=True)
        )

    async def info(self, timeout: float | None = None) -> GetInfoResponse:
        """See `Client.info`."""
        return await _in_thread(self._session.info, self._session.call(timeout, cancellable=True))

    async def close(self) -> None:
        """Frees this client's resident tensors and ends its calls. Results stay valid."""
        await asyncio.to_thread(self._session.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
