"""Lets autograd decide when resident tensors go, by having it save a tensor that owns them."""

import weakref
from typing import Any

import numpy as np
import torch


class _Keepalive(np.ndarray[Any, Any]):
    owned: Any


# By address, which no copy that a saved-tensor hook makes can share with a keepalive that lives.
_keepalives: weakref.WeakValueDictionary[int, _Keepalive] = weakref.WeakValueDictionary()


def keepalive_for(owned: Any) -> torch.Tensor:
    keepalive = np.zeros(1, np.int64).view(_Keepalive)
    tensor = torch.from_numpy(keepalive)
    keepalive.owned, _keepalives[tensor.data_ptr()] = owned, keepalive
    return tensor


def owned_by(tensor: torch.Tensor) -> Any:
    """None for a copy of a keepalive."""
    keepalive = _keepalives.get(tensor.data_ptr())
    return None if keepalive is None else keepalive.owned
