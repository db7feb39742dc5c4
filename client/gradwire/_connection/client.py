"""The blocking client."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from gradwire._connection import pickles, tables, variables, weights
from gradwire._connection.functions import BaseFunction
from gradwire._connection.profile import Profile
from gradwire._connection.published import Published
from gradwire._connection.rpcs import Connection
from gradwire._connection.session import Handle, Session
from gradwire._connection.tables import BaseTable
from gradwire._connection.variables import BaseVariable
from gradwire._connection.weights import FilePath
from gradwire._graph.nodes import Kept
from gradwire._graph.operands import Operand, to_expression
from gradwire._shared.call import Call
from gradwire._shared.pem import Pem
from gradwire._shared.tensors import Array
from gradwire.v1.service_pb2 import GetInfoResponse
from gradwire.v1.state_pb2 import CheckpointRequest, CheckpointResponse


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


class Variable(BaseVariable):
    """A named tensor on the server, which updates change. It is an expression for its value.

    It outlives its client, and every client of its group shares it.
    """

    __slots__ = ()

    def numpy(self) -> Array:
        """Downloads the values."""
        array: Array = self._session.run(self, self._session.call(None))
        return array

    def delete(self) -> None:
        """Removes it from the server, with its optimizers' state."""
        variables.delete(self, self._session.call(None))


class Table(BaseTable):
    """A keyed table on the server: any int64 or uint64 has a row, and `table[keys]` reads those.

    Like a variable, it outlives its client, and every client of its group shares it.
    """

    __slots__ = ()

    def count(self) -> int:
        """The number of rows that are stored."""
        return tables.count(self, self._session.call(None))

    def delete(self) -> None:
        """Removes it from the server, with its optimizers' state."""
        variables.delete(self, self._session.call(None))


class Function(BaseFunction):
    """What `Client.function` gives. Call it with arrays, and it gives what `Client.run` would."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._run(self._signature.bind(*args, **kwargs), self._session.call(None))

    def publish(self, name: str, /, *args: Any, **kwargs: Any) -> None:
        """Gives it a name on the server, for the dtypes and ranks of these example arguments.

        It must return a dict, whose keys name its outputs. Its parameters name its inputs.
        """
        self._publish(name, self._signature.bind(*args, **kwargs), self._session.call(None))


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
        given = address, token, root_certificates, certificate_chain, private_key
        self._session = Session(
            Connection(*given), pickles.recipe(*given), timeout, self._handle_type
        )
        self._published = Published(self._session)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_published"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._published = Published(self._session)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def profile(self) -> Profile:
        """Records every call that this client makes within a `with` block."""
        return Profile(self._session.profiles)

    def _checkpoint(self, call: Call) -> str:
        reply = self._session.ask("Checkpoint", CheckpointRequest(), call)
        return CheckpointResponse.FromString(reply).name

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
        expression marked by `gradwire.keep`, and None in place of each update. With
        `check_numerics`, the first op that turns finite inputs into NaN or infinity is an
        `InvalidArgumentError`.
        """
        return self._session.run(structure, self._session.call(timeout), check_numerics)

    def put(self, value: ArrayLike, timeout: float | None = None) -> RemoteTensor:
        """Uploads a tensor to stay on the server."""
        tensor: RemoteTensor = self.run(Kept(to_expression("put: value", value)), timeout)
        return tensor

    def variable(
        self, name: str, initial_value: Operand | None = None, *, trainable: bool = True
    ) -> Variable:
        """Gets the variable of this name, or creates it.

        If it exists, `initial_value` is neither sent nor computed, but must have its dtype and
        shape. With no initial value, a missing variable is a `NotFoundError`.
        """
        return variables.get_or_create(
            self._session, Variable, name, initial_value, trainable, self._session.call(None)
        )

    def table(
        self,
        name: str,
        dim: int,
        *,
        dtype: DTypeLike = np.float32,
        init_std: float = 0.01,
        seed: int = 0,
        max_rows: int | None = None,
    ) -> Table:
        """Gets the keyed table of this name, or creates it with no rows.

        An unseen key reads as a row that `init_std`, `seed` and the key decide, and is stored at
        its first update. Past `max_rows`, the row that was updated longest ago goes.
        """
        asked = tables.settings_of("table", dim, dtype, init_std, seed, max_rows)
        return tables.get_or_create(
            self._session, Table, name, dim, *asked, self._session.call(None)
        )

    def variables(self, prefix: str = "") -> dict[str, Any]:
        """Each `Variable` and `Table` whose name begins with `prefix`, with optimizers' state."""
        return variables.by_name(self._session, Variable, Table, prefix, self._session.call(None))

    @overload
    def function(self, fn: Callable[..., Any], *, check_numerics: bool = False) -> Function: ...

    @overload
    def function(
        self, *, check_numerics: bool = False
    ) -> Callable[[Callable[..., Any]], Function]: ...

    def function(
        self, fn: Callable[..., Any] | None = None, *, check_numerics: bool = False
    ) -> Any:
        """Turns a function from expressions to expressions and updates into a function of arrays.

        It is traced and sent once for each set of dtypes and ranks, with None for every dimension.
        Arrays that it closes over are copied when it is traced.
        """
        make = partial(Function, self._session, check_numerics=check_numerics)
        return make if fn is None else make(fn)

    def call(self, name: str, /, **inputs: ArrayLike) -> dict[str, Array]:
        """Calls a published function."""
        return self._published.call(name, inputs, self._session.call(None))

    def unpublish(self, name: str) -> None:
        """Removes a published function."""
        self._published.delete(name, self._session.call(None))

    def save(self, path: FilePath, prefix: str = "", *, timeout: float | None = None) -> None:
        """Writes one view of the variables whose names begin with `prefix`, as safetensors."""
        weights.save(self._session, path, prefix, self._session.long_call(timeout))

    def load(self, path: FilePath, prefix: str = "", *, timeout: float | None = None) -> None:
        """Creates or overwrites variables from a safetensors file, with `prefix` before names."""
        weights.load([self._session], [path], prefix, self._session.long_call(timeout))

    def checkpoint(self, *, timeout: float | None = None) -> str:
        """Waits until the server's --state-dir has every update, and names that checkpoint."""
        return self._checkpoint(self._session.long_call(timeout))

    def info(self, timeout: float | None = None) -> GetInfoResponse:
        """Describes the server: `version`, `device`, `memory_in_use` and the rest of GetInfo."""
        return self._session.info(self._session.call(timeout))

    def close(self) -> None:
        """Frees this client's resident tensors and ends its calls. Results stay valid."""
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
