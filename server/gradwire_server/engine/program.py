"""A program as the engine sees it. Each argument and each output of a step has a numbered slot."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from gradwire._errors import GradwireError, InvalidArgumentError
from gradwire._tensors import INT64, Array
from gradwire_server.ops.contract import Footprint, Op, Spec, require_rank, require_shape

# One slot, a list of them for a repeated input, or None for an absent one.
Input: TypeAlias = int | list[int] | None

_MOST_TENSORS_INLINE = 1024


@dataclass(slots=True)
class Argument:
    """A tensor from outside: resident (`handle`), given (`values`) or still to be streamed."""

    spec: Spec | None
    # The last value repeats if there are too few.
    values: Array | None = None
    handle: str | None = None


@dataclass(frozen=True)
class Step:
    op: Op
    inputs: list[Input]
    attrs: Any
    outputs: range
    # Follows an error's message, to tell this step from others.
    where: str = ""

    @property
    def input_slots(self) -> list[int]:
        nested = [[entry] if isinstance(entry, int) else entry or [] for entry in self.inputs]
        return [slot for slots in nested for slot in slots]

    def gather(self, by_slot: Any) -> list[Any]:
        """The inputs, in the form that the op's check and kernels take."""
        return [
            by_slot[entry] if isinstance(entry, int) else _gather_list(by_slot, entry)
            for entry in self.inputs
        ]

    def blame(self, error: GradwireError) -> GradwireError:
        return InvalidArgumentError(f"{self.op.name}: {error}{self.where}")


def _gather_list(by_slot: Any, slots: list[int] | None) -> list[Any] | None:
    return None if slots is None else [by_slot[slot] for slot in slots]


@dataclass(frozen=True, eq=False)
class Program:
    # What errors call this program: its op, if it has only one.
    name: str
    # The slot of each argument, and what errors call it.
    argument_slots: Sequence[int]
    argument_labels: Sequence[str]
    slot_count: int
    steps: Sequence[Step]
    fetch: Sequence[int]
    keep: Sequence[int]
    # How many tensors its request names, and a number that programs of the same ops share.
    tensor_count: int = 0
    kind: int = 0

    @property
    def is_long(self) -> bool:
        """Whether a pass over its tensors would hold the event loop up."""
        return self.tensor_count > _MOST_TENSORS_INLINE


def _check_first_dim(tensor: Spec, attrs: None) -> Footprint:
    require_rank("the tensor", tensor, 1, or_more=True)
    return Footprint((Spec(INT64, (), tensor.shape[0]),))


def _check_upstream(upstream: Spec, output: Spec, attrs: None) -> Footprint:
    require_shape("upstream", upstream, output.shape, "like output")
    return Footprint(())


# Steps that only read shapes. The engine runs them itself.
ONES_LIKE = Op("ones_like", "", lambda tensor, attrs: Footprint((tensor.without_value(),)))
FIRST_DIM = Op("first_dim_of", "", _check_first_dim)
UPSTREAM = Op("grad", "", _check_upstream)
