"""The vocabulary of declarations. docs/adding-an-op.md explains each part."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from enum import Enum, auto
from functools import cached_property
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gradwire._shared.declarations.drawing import Draw
from gradwire._shared.declarations.spec import (
    MAX_RANK,
    MOST_KNOWN_VALUES,
    Spec,
    UnknownRankError,
    require,
    require_addressable,
    require_dtype,
    wrong_shape,
)
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import BOOL, FLOATS, INTEGERS, DType, compute_dtype, dtype_names

# One use of an op, with an attribute for each input and attr. The inputs are specs in a shape rule,
# arrays in a reference, and expressions in a gradient rule, which also sees the outputs.
Use: TypeAlias = Any
# The builders, and the helpers of gradwire._graph.rule_kit.
Ops: TypeAlias = Any
# A builder's arguments by name.
Example: TypeAlias = dict[str, Any]


class Role(Enum):
    # All such inputs of an op share one of its dtypes.
    VALUES = auto()
    # In the dtype that those are computed in: float32 for 16-bit ones.
    WIDE = auto()
    INDICES = auto()
    FLAGS = auto()


@dataclass(frozen=True)
class Input:
    name: str
    doc: str
    role: Role = Role.VALUES
    _: KW_ONLY
    # It is small, the shape rule reads its elements, and a kernel gets them as a tuple.
    is_read: bool = False
    # Whether a builder copies such an array, so that the client can rely on it too.
    is_copied: bool = False
    # Whether only parts of it are touched, about as many as the outputs or `cost` account for.
    is_indexed: bool = False
    repeated: bool = False
    optional: bool = False


def indices(name: str, doc: str) -> Input:
    return Input(name, doc, Role.INDICES)


def sizes(name: str, doc: str) -> Input:
    return Input(name, doc, Role.INDICES, is_read=True, is_copied=True)


@dataclass(frozen=True)
class Attr:
    """Its type is its default's: bool, int, float, str, a tuple of ints or a dtype."""

    name: str
    # None if it must be given.
    default: Any
    doc: str
    choices: tuple[Any, ...] = ()
    # TensorFlow's float attrs have 32 bits.
    is_double: bool = False
    # The type of one with no default.
    of_kind: type = np.dtype

    @property
    def kind(self) -> type:
        if self.default is None:
            return self.of_kind
        return np.dtype if isinstance(self.default, np.dtype) else type(self.default)

    @property
    def allowed(self) -> str:
        return dtype_names(self.choices) if self.kind is np.dtype else " or ".join(self.choices)

    def on_the_wire(self, value: Any) -> Any:
        if self.kind is not float or self.is_double:
            return value
        with np.errstate(over="ignore"):
            return float(np.float32(value))


class Output(NamedTuple):
    name: str
    doc: str
    # A dtype, the name of an input or attr that has it, or None for that of the op's values.
    dtype: DType | str | None = None


class Cost(NamedTuple):
    """Estimates, which steer admission only."""

    # Bytes beyond the outputs of known size.
    scratch: int = 0
    # Arithmetic beyond touching each input and output once, in elements.
    work: int = 0


@dataclass(frozen=True, eq=False)
class Op:
    # TensorFlow's name, which is also the RPC's.
    name: str
    doc: str
    inputs: Sequence[Input]
    outputs: Sequence[Output]
    _: KW_ONLY
    attrs: Sequence[Attr] = ()
    dtypes: tuple[DType, ...] = FLOATS
    # Checks a use, and gives the output's shape, or a list of them.
    shape: Callable[[Use], Any]
    # gradient(ops, use, *upstream) gives gradients by input name; the rest are zero. An output that
    # nothing flows into has None for its upstream gradient.
    gradient: Callable[..., Mapping[str, Any]] = lambda ops, use, *upstream: {}
    # The first is typical, and about as large as `Draw.size` asks.
    examples: Callable[[Draw], Iterable[Example]] = lambda draw: ()
    # The outputs in plain NumPy. See references.py.
    reference: Callable[[Use], Any] | None = None
    cost: Callable[[Use], Cost] | None = None
    # An elementwise op's value, from which its kernels are made. See formulas.py.
    formula: str | None = None
    # An input, and the least and the greatest integer that it must not hold.
    refuses: tuple[str, int, int] | None = None
    # Whether its kernel may refuse values other than indices, so that it runs even if unused.
    checks_values: bool = False
    # fold(op, use) gives the elements of a small output of integers or flags before the run.
    fold: Callable[..., tuple[Any, ...] | None] | None = None
    # Whether only the first input's shape is used, and not its elements.
    measures: bool = False
    # Whether the chain rule should sum each gradient back to its input's shape.
    broadcasts: bool = False
    # Whether an output with the first input's dtype and size is that input, reshaped.
    views: bool = False
    # Whether its output may be written over an input of the same shape, as a formula's may.
    overwrites: bool = False
    # Whether it only lays one tensor out anew, which a frozen weight needs only once.
    lays_out: bool = False
    # How many leading inputs the outputs are the next values of, and may be written over.
    updates: int = 0
    # Whether all devices give the same bits.
    exact: bool = False
    # Whether TensorFlow lacks it.
    own: bool = False
    # The input that errors compare the others' dtypes with, if it is not the first.
    lead: str | None = None
    # The named tuple that holds several outputs, if it is not named after the op.
    result_type: str | None = None

    def variant(self, name: str, doc: str, **changes: Any) -> "Op":
        return replace(self, name=name, doc=doc, **changes)

    def __reduce__(self) -> tuple[Any, ...]:
        # By name, for a pickled optimizer or expression.
        return _declared, (self.name,)

    @cached_property
    def snake_name(self) -> str:
        return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=\w)(?=[A-Z][a-z])", "_", self.name).lower()

    @cached_property
    def defaults(self) -> dict[str, Any]:
        return {attr.name: attr.on_the_wire(attr.default) for attr in self.attrs}

    @cached_property
    def lead_position(self) -> int | None:
        """Of the input whose dtype is that of the op's values."""
        valued = [i for i, input in enumerate(self.inputs) if input.role is Role.VALUES]
        return next((i for i in valued if self.lead in (None, self.inputs[i].name)), None)

    @cached_property
    def read_positions(self) -> list[int]:
        return [position for position, input in enumerate(self.inputs) if input.is_read]

    @cached_property
    def indexed_positions(self) -> list[int]:
        return [position for position, input in enumerate(self.inputs) if input.is_indexed]

    @cached_property
    def _input_names(self) -> list[str]:
        return [input.name for input in self.inputs]

    def use(self, inputs: Sequence[Any], attrs: Mapping[str, Any]) -> Use:
        """`inputs` has a list for a repeated input, and None for an absent one."""
        use = SimpleNamespace()
        named = vars(use)
        named.update(self.defaults)
        named.update(attrs)
        named.update(zip(self._input_names, inputs, strict=True))
        return use

    def value_dtype(self, inputs: Sequence[Any]) -> DType | None:
        if self.lead_position is None:
            return None
        lead = inputs[self.lead_position]
        dtype: DType = (lead[0] if type(lead) is list else lead).dtype
        return dtype

    def output_dtypes(self, inputs: Sequence[Any], attrs: Mapping[str, Any]) -> list[DType]:
        dtypes: list[Any] = []
        for _, _, source in self.outputs:
            if type(source) is str:
                source = getattr(self.use(inputs, attrs), source)
                dtypes.append(getattr(source, "dtype", source))
            else:
                dtypes.append(self.value_dtype(inputs) if source is None else source)
        return dtypes

    def infer(self, inputs: Sequence[Any], attrs: Mapping[str, Any]) -> list[Spec]:
        """Checks a use on specs. An error's message does not yet name the op."""
        return self.sized(self.use(inputs, attrs), self.typed(inputs, attrs))

    def typed(self, inputs: Sequence[Any], attrs: Mapping[str, Any]) -> list[DType]:
        """The part of `infer` that ignores shapes. It gives the outputs' dtypes."""
        self._check_dtypes(inputs)
        for attr in self.attrs:
            if attr.choices and (value := attrs.get(attr.name, attr.default)) not in attr.choices:
                require(False, attr.name, getattr(value, "name", value), attr.allowed)
        return self.output_dtypes(inputs, attrs)

    def sized(self, use: Use, dtypes: Sequence[DType]) -> list[Spec]:
        """The rest of `infer`."""
        for position in self.read_positions:
            _require_readable(self.inputs[position].name, getattr(use, self.inputs[position].name))
        shapes, specs = self.shape(use), []
        shapes = shapes if type(shapes) is list else [shapes]
        for output, dtype, shape in zip(self.outputs, dtypes, shapes, strict=True):
            if len(shape) > MAX_RANK:
                require(False, "the output's rank", len(shape), f"at most {MAX_RANK}")
            require_addressable(f"the {output.name}", dtype, shape)
            spec = Spec(dtype, shape)
            if (
                self.fold
                and dtype.kind in "ib"
                and (self.measures or 0 < spec.size <= MOST_KNOWN_VALUES)
            ):
                spec = Spec(dtype, shape, self.fold(self, use))
            specs.append(spec)
        return specs

    def _check_dtypes(self, inputs: Sequence[Any]) -> None:
        lead = ""
        if self.lead_position is not None:
            lead, model = self.inputs[self.lead_position].name, inputs[self.lead_position]
            if type(model) is list:
                lead, model = f"{lead}[0]", model[0]
            require_dtype(lead, model, self.dtypes)
        for input, given in zip(self.inputs, inputs, strict=True):
            for name, spec in named_entries(input.name, given):
                if input.role is Role.WIDE:
                    require_dtype(name, spec, (compute_dtype(model.dtype),))
                elif input.role is not Role.VALUES:
                    require_dtype(name, spec, (BOOL,) if input.role is Role.FLAGS else INTEGERS)
                elif spec.dtype != model.dtype:
                    raise InvalidArgumentError(
                        f"{name} is {spec.dtype.name}, expected {model.dtype.name} like {lead}"
                    )


def _declared(name: str) -> Op:
    # The declarations import this module.
    from gradwire._shared.declarations import OPS

    return OPS[name]


def _require_readable(name: str, spec: Spec | None) -> None:
    if spec is not None and None in spec.shape:
        raise UnknownRankError(*wrong_shape(name, spec, "a known length").args)
    if spec is not None and spec.size > MOST_KNOWN_VALUES:
        raise wrong_shape(name, spec, f"at most {MOST_KNOWN_VALUES} elements")


def attr_values(use: Use, attrs: Iterable[Attr]) -> dict[str, Any]:
    """For a gradient rule to hand on."""
    return {attr.name: getattr(use, attr.name) for attr in attrs}


def named_entries(name: str, given: Any) -> list[tuple[str, Any]]:
    """The tensors of one input, as errors call them."""
    if type(given) is list:
        return [(f"{name}[{position}]", entry) for position, entry in enumerate(given)]
    return [] if given is None else [(name, given)]
