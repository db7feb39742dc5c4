"""Reads what a published function takes and gives, and checks a call's inputs against that."""

from collections.abc import Callable, Sequence

from gradwire._shared.declarations.spec import MAX_RANK, Spec, require
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import DTYPES
from gradwire._shared.wire import LARGEST_DEFAULT, all_inputs
from gradwire.v1.state_pb2 import FunctionInfo, Parameter, Publication
from gradwire_server.codec.arguments import read_argument
from gradwire_server.codec.programs import refuse_unknown_fields
from gradwire_server.compiler.program import Argument
from gradwire_server.scheduling.limits import Limits
from gradwire_server.state.functions import PublishedFunction
from gradwire_server.state.groups import require_name

_LONGEST_SOURCE = 32 << 10


def read_publication(message: Publication, limits: Limits) -> FunctionInfo:
    refuse_unknown_fields(message, "publish")
    require_name("publish: the name", message.name, limits)
    for kind, names in (("inputs", [x.name for x in message.inputs]), ("outputs", message.outputs)):
        for name in names:
            require_name(f"publish: one of the {kind}", name, limits)
        require(len(set(names)) == len(names), f"publish: {kind}", list(names), "distinct names")
    for input in message.inputs:
        label = f"publish: the input {input.name!r}"
        refuse_unknown_fields(input, label)
        require(input.dtype in DTYPES, f"{label}'s dtype", input.dtype, "one of gradwire's")
        require(input.rank <= MAX_RANK, f"{label}'s rank", input.rank, f"at most {MAX_RANK}")
        if input.HasField("default_value"):
            _require_default(f"{label}'s default_value", input)
    source = message.source
    is_short = len(source) <= _LONGEST_SOURCE and source.isprintable()
    require(is_short, "publish: source", source, f"up to {_LONGEST_SOURCE} printable characters")
    outputs = [Parameter(name=name) for name in message.outputs]
    info = FunctionInfo(name=message.name, outputs=outputs, source=source)
    for input in message.inputs:
        (info.optional_inputs if input.HasField("default_value") else info.inputs).append(input)
    names = [x.name for x in message.inputs]
    is_ordered = names == [x.name for x in all_inputs(info)]
    require(is_ordered, "publish: inputs", names, "those with a default_value last")
    return info


def _require_default(label: str, input: Parameter) -> None:
    if (spec := read_argument(input.default_value, label).spec) is None:
        raise InvalidArgumentError(f"{label} is resident, expected values")
    _require_like(label, spec, input, [input.rank])
    require(spec.nbytes <= LARGEST_DEFAULT, f"{label}'s size", spec.nbytes, "at most 1024 bytes")
    # The message is kept as it came, with any fields that mean nothing here.
    size = input.default_value.ByteSize()
    require(size <= 16 * LARGEST_DEFAULT, f"{label}'s encoded size", size, "at most 16 KiB")


def bind_inputs(
    function: PublishedFunction,
    names: Sequence[str],
    given: Sequence[Argument],
    held: Callable[[str], Spec | None],
) -> list[Argument]:
    """A call's inputs in the program's order, then the function's constants.

    `held` gives the spec of one of the caller's resident tensors.
    """
    by_name, inputs = dict(zip(names, given, strict=True)), all_inputs(function.info)
    needed = [x.name for x in function.info.inputs]
    optional = [x.name for x in function.info.optional_inputs]
    if len(by_name) != len(names) or by_name.keys() - optional != set(needed):
        raise InvalidArgumentError(
            f"{function.info.name!r}: the inputs are {list(names)!r:.200}, expected {needed}"
            + (f" and any of {optional}" if optional else "")
        )
    for turn, argument in enumerate(given):
        argument.turn = turn
    ordered = []
    for input in inputs:
        label = f"{function.info.name!r}: the input {input.name!r}"
        argument = by_name.get(input.name) or read_argument(input.default_value, label)
        if argument.handle is None:
            _fit(label, argument, input)
        # The job reports one that is gone, unless the call is a retry of one that took effect.
        elif (spec := held(argument.handle)) is not None:
            _require_like(label, spec, input, [input.rank])
        ordered.append(argument)
    return ordered + [Argument(None, handle=x, lease=function.lease) for x in function.handles]


def _fit(label: str, argument: Argument, input: Parameter) -> None:
    """Gives values the last axis that they may lack."""
    spec, rank = argument.spec, input.rank
    assert spec is not None
    _require_like(label, spec, input, [rank, rank - 1] if input.may_lack_last_axis else [rank])
    if spec.rank < rank:
        argument.spec = Spec(spec.dtype, (*spec.shape, 1))
        if argument.values is not None and argument.values.size == spec.size:
            argument.values = argument.values.reshape(argument.spec.dims)


def _require_like(label: str, spec: Spec, input: Parameter, ranks: list[int]) -> None:
    if spec.dtype != DTYPES[input.dtype] or spec.rank not in ranks:
        raise InvalidArgumentError(
            f"{label} is {spec.dtype.name}{list(spec.shape)}, expected values of "
            f"{DTYPES[input.dtype].name} and rank {' or '.join(map(str, ranks))}"
        )
