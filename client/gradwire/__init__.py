"""The gradwire client: build expressions with `ops`, and run them with a `Client`."""

__version__ = "0.1.0"

from gradwire import nn, ops, optim
from gradwire._connection.async_client import AsyncClient, AsyncRemoteTensor, AsyncVariable
from gradwire._connection.client import Client, RemoteTensor, Variable
from gradwire._connection.local import local
from gradwire._graph.forward import jvp
from gradwire._graph.grad import grad
from gradwire._graph.nodes import Expression
from gradwire._graph.operands import constant, keep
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
    "UnauthenticatedError",
    "UnavailableError",
    "Variable",
    "constant",
    "grad",
    "jvp",
    "keep",
    "local",
    "nn",
    "ops",
    "optim",
]


def __getattr__(name: str) -> object:
    # Each of these imports a large package, so it loads only when asked for.
    if name in ("jax", "onnx", "tensorflow", "torch"):
        import importlib

        return importlib.import_module(f"gradwire.{name}")
    raise AttributeError(f"module 'gradwire' has no attribute {name!r}")
