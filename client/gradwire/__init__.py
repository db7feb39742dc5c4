"""The gradwire client: build expressions with `ops`, and run them with a `Client`."""

__version__ = "0.1.0"

from gradwire import nn, ops, optim
from gradwire._connection.async_client import (
    AsyncClient,
    AsyncRemoteTensor,
    AsyncTable,
    AsyncVariable,
)
from gradwire._connection.client import Client, RemoteTensor, Table, Variable
from gradwire._connection.local import local
from gradwire._graph.forward import jvp
from gradwire._graph.grad import grad
from gradwire._graph.jacobians import hessian, jacobian
from gradwire._graph.mapping import vmap
from gradwire._graph.nodes import Expression
from gradwire._graph.operands import constant, keep
from gradwire._graph.scanning import scan
from gradwire._shared.errors import (
    AbortedError,
    DeadlineExceededError,
    GradwireError,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    ResourceExhaustedError,
    UnauthenticatedError,
    UnavailableError,
)

__all__ = [
    "AbortedError",
    "AsyncClient",
    "AsyncRemoteTensor",
    "AsyncTable",
    "AsyncVariable",
    "Client",
    "DeadlineExceededError",
    "Expression",
    "GradwireError",
    "InvalidArgumentError",
    "NotFoundError",
    "PermissionDeniedError",
    "RemoteTensor",
    "ResourceExhaustedError",
    "Table",
    "UnauthenticatedError",
    "UnavailableError",
    "Variable",
    "constant",
    "grad",
    "hessian",
    "jacobian",
    "jvp",
    "keep",
    "local",
    "nn",
    "ops",
    "optim",
    "scan",
    "vmap",
]


def __getattr__(name: str) -> object:
    # Each of these imports a large package, so it loads only when asked for.
    if name in ("jax", "onnx", "tensorflow", "torch"):
        import importlib

        return importlib.import_module(f"gradwire.{name}")
    raise AttributeError(f"module 'gradwire' has no attribute {name!r}")
