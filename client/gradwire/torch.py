"""Modules for PyTorch: a function of gradwire's ops, and a table that lives on the server."""

from collections.abc import Callable
from typing import Any

import torch

from gradwire._adapters.pytorch.embedding_bag import EmbeddingBag
from gradwire._adapters.pytorch.module import Remote
from gradwire._adapters.tracing import require_remote
from gradwire._connection.client import Client

__all__ = ["EmbeddingBag", "remote"]


def remote(client: Client, fn: Callable[..., Any]) -> torch.nn.Module:
    """Turns a function of expressions into a module that autograd differentiates, to any order.

    Tensors, in any nesting, reach `fn` as expressions with a `shape` and a `dtype`; other values
    reach it as they are. It returns any nesting of expressions, and the results are on the first
    tensor's device. A tensor gets its gradient even if `fn` closes over it. When a gradient is
    wanted, the forward call keeps on the server what the backward call needs, until autograd frees
    its graph.
    """
    require_remote(client, fn)
    return Remote(client, fn)
