"""Calls a run's functions on one batch after another, while the next batch is read and sent."""

import contextlib
import queue
import threading
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from gradwire._graph.nodes import Kept
from gradwire._graph.operands import to_expression
from gradwire._onnx.tuning.batches import Batch
from gradwire._onnx.tuning.tenancy import Tenant
from gradwire._shared.errors import BusyError, GradwireError, NotFoundError
from gradwire._shared.tensors import Array

# A signal that lands on another thread does not wake this one.
_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Feeder:
    tenant: Tenant
    # Raises if the run is to stop.
    check: Callable[[], None]

    def ahead(self, batches: Iterator[Batch]) -> Generator[Batch, None, None]:
        """Gives them with `sent` filled in. Only the caller takes steps, so they stay in order."""
        wanted: queue.SimpleQueue[bool] = queue.SimpleQueue()
        ready: queue.SimpleQueue[Batch | BaseException | None] = queue.SimpleQueue()

        def send() -> None:
            try:
                while wanted.get():
                    batch = next(batches, None)
                    ready.put(batch and batch._replace(sent=self._sent(batch)))
            except BaseException as error:
                ready.put(error)

        threading.Thread(target=send, name="gradwire-batches", daemon=True).start()
        try:
            wanted.put(True)
            while (found := self._next(ready)) is not None:
                if isinstance(found, BaseException):
                    raise found
                self.check()
                wanted.put(True)
                yield found
        finally:
            wanted.put(False)

    def call(self, function: str, batch: Batch, settings: Mapping[str, Any]) -> dict[str, Array]:
        tenant, sent = self.tenant, batch.sent
        while True:
            inputs = {**batch.arrays, **sent, **settings}
            try:
                name = f"{tenant.name}/{function}"
                return tenant.client._published.call(name, inputs, tenant.call())
            except BusyError:
                self.check()
            except NotFoundError:
                # A clean restart keeps the variables, and not the batch.
                if not sent:
                    raise
                sent = {}

    def _sent(self, batch: Batch) -> dict[str, Any]:
        """Nothing if the server has no room for it now. It then travels with its call."""
        kept = {name: Kept(to_expression(name, x)) for name, x in batch.arrays.items() if x.ndim}
        with contextlib.suppress(GradwireError):
            return dict(self.tenant.client._session.run(kept, self.tenant.call()))
        return {}

    def _next(self, ready: queue.SimpleQueue[Any]) -> Any:
        while True:
            try:
                return ready.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                self.check()
