"""Lets autograd decide when resident tensors go, by having it save a tensor that owns them."""

import weakref
from typing import Any

import numpy as np
import torch


class _Ticket(np.ndarray[Any, Any]):
    owned: Any


# By address, which no copy that a saved-tensor hook makes can share with a ticket that lives.
_tickets: weakref.WeakValueDictionary[int, _Ticket] = weakref.WeakValueDictionary()


def ticket_for(owned: Any) -> torch.Tensor:
    ticket = np.zeros(1, np.int64).view(_Ticket)
    tensor = torch.from_numpy(ticket)
    ticket.owned, _tickets[tensor.data_ptr()] = owned, ticket
    return tensor


def owned_by(tensor: torch.Tensor) -> Any:
    """None for a copy of a ticket."""
    ticket = _tickets.get(tensor.data_ptr())
    return None if ticket is None else ticket.owned
