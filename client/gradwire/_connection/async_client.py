"""The asyncio client: the same session, driven from threads so that no copy blocks the loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any, Self, TypeVar

from numpy.typing import ArrayLike

from gradwire._base.call import Call
from gradwire._base.tensors import Array
from gradwire._connection.client import BaseClient
from gradwire._connection.session import Handle, Session
from gradwire._graph.nodes import Kept
from gradwire._graph.operands import to_expression

_Subject = TypeVar("_Subject")

_MOST_CALLS_IN_FLIGHT = 256


@cache
def _threads() -> ThreadPoolExecutor:
    # Not the loop's own executor: it is small, and the application needs it.
    return ThreadPoolExecutor(_MOST_CALLS_IN_FLIGHT, thread_name_prefix="gradwire-async")


async def _awaited(
    session: Session,
    method: Callable[[_Subject, Call], Any],
    subject: _Subject,
    timeout: float | None = None,
) -> Any:
    call = session.call(timeout, cancellable=True)
    try:
        return await asyncio.wrap_future(_threads().submit(method, subject, call))
    except asyncio.CancelledError:
        call.cancel()
        raise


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

    async def close(self) -> None:
        """Frees this client's resident tensors and ends its calls. Results stay valid."""
        await asyncio.to_thread(self._session.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
