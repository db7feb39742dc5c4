"""Arithmetic on LLVM values, alike for one number and for a vector of them."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from llvmlite import ir

FLOAT, DOUBLE = ir.FloatType(), ir.DoubleType()
BIT, INT8, INT16, INT32, INT64 = (ir.IntType(width) for width in (1, 8, 16, 32, 64))
_Operator: TypeAlias = Callable[["Lanes", Any], "Lanes"]


def _arithmetic(on_floats: str, on_integers: str, reflected: bool = False) -> _Operator:
    def apply(self: "Lanes", other: Any) -> "Lanes":
        operands = [self.raw, self.like(other).raw][:: -1 if reflected else 1]
        return self.wrap(getattr(self.code, on_floats if self.is_float else on_integers)(*operands))

    return apply


def _comparison(operator: str) -> _Operator:
    def apply(self: "Lanes", other: Any) -> "Lanes":
        on_floats = self.code.fcmp_unordered if operator == "!=" else self.code.fcmp_ordered
        compare = on_floats if self.is_float else self.code.icmp_signed
        return self.wrap(compare(operator, self.raw, self.like(other).raw))

    return apply


class Lanes:
    """Each operator emits one instruction. A Python number takes the other operand's type."""

    def __init__(self, code: Any, raw: Any) -> None:
        self.code = code
        self.raw = raw
        self.count: int | None = raw.type.count if isinstance(raw.type, ir.VectorType) else None
        self.element = raw.type.element if self.count else raw.type
        self.is_float = self.element in (FLOAT, DOUBLE)
        self.width: int = {FLOAT: 32, DOUBLE: 64}.get(self.element) or self.element.width

    __add__, __radd__ = _arithmetic("fadd", "add"), _arithmetic("fadd", "add", True)
    __sub__, __rsub__ = _arithmetic("fsub", "sub"), _arithmetic("fsub", "sub", True)
    __mul__, __rmul__ = _arithmetic("fmul", "mul"), _arithmetic("fmul", "mul", True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv", "sdiv"), _arithmetic("fdiv", "sdiv", True)
    # Both round toward zero, as in C.
    __mod__ = _arithmetic("frem", "srem")
    __and__, __or__, __xor__ = (
        _arithmetic("", "and_"),
        _arithmetic("", "or_"),
        _arithmetic("", "xor"),
    )
    __lshift__, __rshift__ = _arithmetic("", "shl"), _arithmetic("", "ashr")
    __lt__, __le__ = _comparison("<"), _comparison("<=")
    __gt__, __ge__ = _comparison(">"), _comparison(">=")
    __eq__, __ne__ = _comparison("=="), _comparison("!=")  # type: ignore[assignment]

    def __neg__(self) -> "Lanes":
        return self.wrap(self.code.fneg(self.raw)) if self.is_float else self.like(0) - self

    def __invert__(self) -> "Lanes":
        return self.wrap(self.code.xor(self.raw, self.like(-1).raw))

    def __abs__(self) -> "Lanes":
        return self.intrinsic("fabs") if self.is_float else where(self < 0, -self, self)

    def wrap(self, raw: Any) -> "Lanes":
        return Lanes(self.code, raw)

    def like(self, value: Any) -> "Lanes":
        if isinstance(value, Lanes):
            return value
        return self.wrap(ir.Constant(self.raw.type, float(value) if self.is_float else int(value)))

    def type_of(self, element: Any) -> Any:
        return ir.VectorType(element, self.count) if self.count else element

    def convert(self, instruction: str, element: Any) -> "Lanes":
        return self.wrap(getattr(self.code, instruction)(self.raw, self.type_of(element)))

    def bits(self) -> "Lanes":
        """A float's bits as an integer, or the reverse."""
        floats = FLOAT if self.width == 32 else DOUBLE
        return self.convert("bitcast", ir.IntType(self.width) if self.is_float else floats)

    @property
    def suffix(self) -> str:
        return (
            f"{f'v{self.count}' if self.count else ''}{'f' if self.is_float else 'i'}{self.width}"
        )

    def intrinsic(self, name: str, *others: Any) -> "Lanes":
        operands = [self.raw, *(self.like(other).raw for other in others)]
        return self.wrap(call(self.code, f"llvm.{name}.{self.suffix}", self.raw.type, *operands))

    def through_libm(self, name: str, *others: "Lanes") -> "Lanes":
        """The C library's function, one lane at a time."""
        result, name = self.raw, name + "f" * (self.width == 32)
        for lane in map(INT32, range(self.count or 0)):
            operands = [self.code.extract_element(x.raw, lane) for x in (self, *others)]
            value = call(self.code, name, self.element, *operands)
            result = self.code.insert_element(result, value, lane)
        return self.wrap(result)

    def any(self) -> "Lanes":
        return self.wrap(self.code.bitcast(self.raw, ir.IntType(self.count))) != 0

    def spread(self, count: int) -> "Lanes":
        """A number in every lane."""
        empty = ir.VectorType(self.element, count)(ir.Undefined)
        first = self.code.insert_element(empty, self.raw, INT32(0))
        return self.wrap(self.code.shuffle_vector(first, empty, ir.VectorType(INT32, count)(None)))


def where(condition: Lanes, then: Any, otherwise: Any) -> Lanes:
    model = then if isinstance(then, Lanes) else otherwise
    choices = model.like(then).raw, model.like(otherwise).raw
    return condition.wrap(condition.code.select(condition.raw, *choices))


def branch(condition: Lanes, then: Callable[[], Lanes], otherwise: Callable[[], Lanes]) -> Lanes:
    """Unlike `where`, it runs only one side."""
    code, ends = condition.code, []
    with code.if_else(condition.raw) as blocks:
        for block, emit in zip(blocks, (then, otherwise), strict=True):
            with block:
                ends.append((emit().raw, code.block))
    result = code.phi(ends[0][0].type)
    for end in ends:
        result.add_incoming(*end)
    return condition.wrap(result)


def load_first(place: Any, count: Lanes) -> Lanes:
    """Part of a vector. Its other lanes hold 1, which sends no function down a slow path."""
    ones = count.wrap(place.type.pointee(None)).like(1)
    operands = place, INT32(1), first_lanes(count, ones).raw, ones.raw
    return ones.wrap(
        call(count.code, f"llvm.masked.load.{ones.suffix}.p0", ones.raw.type, *operands)
    )


def store_first(value: Lanes, place: Any, count: Lanes) -> None:
    operands = value.raw, place, INT32(1), first_lanes(count, value).raw
    call(count.code, f"llvm.masked.store.{value.suffix}.p0", ir.VoidType(), *operands)


def first_lanes(count: Lanes, model: Lanes) -> Lanes:
    """Flags for a vector like `model`. The count must fit 32 bits."""
    assert model.count is not None
    numbers = count.wrap(model.type_of(INT32)(list(range(model.count))))
    return numbers < count.convert("trunc", INT32).spread(model.count)


def shuffled(first: Lanes, second: Lanes, order: Sequence[int]) -> Lanes:
    """`order` numbers the lanes of the first, and then those of the second."""
    mask = ir.VectorType(INT32, len(order))(list(order))
    return first.wrap(first.code.shuffle_vector(first.raw, second.raw, mask))


def sum_of_lanes(vector: Lanes) -> Lanes:
    """As a vector of one lane."""
    while half := (vector.count or 0) // 2:
        low, high = (shuffled(vector, vector, range(at, at + half)) for at in (0, half))
        vector = low + high
    return vector


def call(code: Any, name: str, result: Any, *operands: Any) -> Any:
    shape = ir.FunctionType(result, [operand.type for operand in operands])
    function = code.module.globals.get(name) or ir.Function(code.module, shape, name)
    return code.call(function, operands)
