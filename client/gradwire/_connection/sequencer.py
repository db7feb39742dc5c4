"""Numbers a client's updates, so that the server applies each once however often it is sent."""

import itertools
import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gradwire._shared.wire import field
from gradwire.v1.state_pb2 import Sequence


class Sequencer:
    def __init__(self) -> None:
        self._client = secrets.token_bytes(16)
        self._numbers = itertools.count(1)
        # Those that are still awaited, lowest first.
        self._open: dict[int, None] = {}
        self._lock = threading.Lock()

    @contextmanager
    def numbered(self, field_number: int, epoch: int = 0) -> Iterator[Callable[[], bytes]]:
        """Gives a function that gives the serialized field for each attempt."""
        with self._lock:
            number = next(self._numbers)
            self._open[number] = None
            lowest = next(iter(self._open))
        message = Sequence(client=self._client, number=number, settled_below=lowest, epoch=epoch)

        def next_attempt() -> bytes:
            encoded, message.is_retry = message.SerializeToString(), True
            return field(field_number, encoded)

        try:
            yield next_attempt
        finally:
            with self._lock:
                del self._open[number]
