"""The transfer of a call whose arguments and results each fit one message."""

from gradwire._shared.errors import NeedsStreamError
from gradwire._shared.tensors import Array
from gradwire_server.compiler.plan import Plan
from gradwire_server.device.interface import Backend, DeviceArray
from gradwire_server.rpc.peer import Peer
from gradwire_server.runtime.inputs import Inputs
from gradwire_server.scheduling.limits import format_size


class UnaryTransfer:
    is_stream = False

    def __init__(self, peer: Peer, backend: Backend, name: str, most_bytes: int) -> None:
        self.time_remaining = peer.time_remaining
        self._backend = backend
        self._name = name
        self._most_bytes = most_bytes
        self.results: list[Array] = []
        self.result_bytes = 0

    def expect(self, plan: Plan) -> None:
        self.require_fit(plan.result_bytes)

    async def receive(self, inputs: Inputs) -> None:
        """They came with the request."""

    def collect(self, fetched: list[DeviceArray]) -> None:
        self.result_bytes = sum([array.nbytes for array in fetched])
        self.require_fit(self.result_bytes)
        self.results = list(map(self._backend.to_host, fetched))

    def clear(self) -> None:
        self.results = []

    def require_fit(self, size: int) -> None:
        if size > self._most_bytes:
            raise NeedsStreamError(
                f"{self._name}: the results take {format_size(size)}, more than the "
                f"{format_size(self._most_bytes)} that fit one message (--max-message-size); "
                "use RunStream"
            )
