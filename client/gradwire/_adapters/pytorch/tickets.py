"""Lets autograd decide when a tape goes, by having it save a tensor that owns the tape."""

import weakref
from typing import Any

import numpy as np
import torch

from gradwire._adapters.tape import Tape


class _Ticket(np.ndarray[Any, Any]):
    tape: Tape | None


# By address, which no copy that a saved-tensor hook makes can share with a ticket that lives.
_tickets: weakref.WeakValueDictionary[int, _Ticket] = weakref.WeakValueDictionary()


def ticket_for(tape: Tape | None, number: int = 0) -> torch.Tensor:
    ticket = np.array([number], np.int64).view(_Ticket)
    tensor = torch.from_numpy(ticket)
    ticket.tape, _tickets[tensor.data_ptr()] = tape, ticket
    return tensor


def tape_of(tensor: torch.Tensor) -> Tape | None:
    """None for a copy of a ticket."""
    ticket = _tickets.get(tensor.data_ptr())
    return None if ticket is None else ticket.tape
