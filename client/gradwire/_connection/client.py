"""The blocking client."""

from typing import Any, Self

from numpy.typing import ArrayLike

from gradwire._base.pem import Pem
from gradwire._base.tensors import Array
from gradwire._connection.profile import Profile
from gradwire._connection.rpcs import Connection
from gradwire._connection.session import Handle, Session
from gradwire._graph.nodes import Kept
from gradwire._graph.operands import to_expression


class RemoteTensor(Handle):
    """An immutable tensor on the server, with a `shape` and a `dtype`. Any op takes it as an input.

    It lasts until it is freed or garbage-collected, its client closes, or the server restarts.
    """

    __slots__ = ()

    def numpy(self) -> Array:
        """Downloads the values."""
        array: Array = self._session.run(self, self._session.call(None))
        return array

    def free(self) -> None:
        """Frees the tensor now. Freeing it again does nothing."""
        if self._session.can_free(self):
            self._session.free(self, self._session.call(None))


class BaseClient:
    _handle_type: type[Handle]

    def __init__(
        self,
        address: str,
        *,
        timeout: float | None = 60.0,
        token: str | None = None,
        root_certificates: Pem | None = None,
        certificate_chain: Pem | None = None,
        private_key: Pem | None = None,
    ) -> None:
        """Connects on first use to `address`, which is any gRPC target or a URL.

        `timeout` is the default limit on a call and its retries, in seconds. The certificates and
        the key are PEM data or paths, and turn TLS on; `root_certificates=b""` trusts the public
        authorities. A `token` is sent only over TLS or to this host.
        """
        connection = Connection(address, token, root_certificates, certificate_chain, private_key)
        self._session = Session(connection, timeout, self._handle_type)

    def profile(self) -> Profile:
        """Records every call that this client makes within a `with` block."""
        return Profile(self._session.profiles)

    def __repr__(self) -> str:
        return f"<gradwire client of {self._session.connection.address}>"


class Client(BaseClient):
    """A connection to a gradwire server. Threads may share it."""

    _handle_type = RemoteTensor

    def run(
        self, structure: Any, timeout: float | None = None, *, check_numerics: bool = False
    ) -> Any:
        """Computes an expression, or any nesting of tuples, lists and dicts of them, in one call.

        Returns the same structure of writable NumPy arrays, with a `RemoteTensor` in place of each
        expression marked by `gradwire.keep`. With `check_numerics`, the first op that turns finite
        inputs into NaN or infinity is an `InvalidArgumentError`.
        """
        return self._session.run(structure, self._session.call(timeout), check_numerics)

    def put(self, value: ArrayLike, timeout: float | None = None) -> RemoteTensor:
        """Uploads a tensor to stay on the server."""
        tensor: RemoteTensor = self.run(Kept(to_expression("put: value", value)), timeout)
        return tensor

    def close(self) -> None:
        """Frees this client's resident tensors and ends its calls. Results stay valid."""
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
