"""Einsum, as matrix products of two operands at a time."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from gradwire._graph import builders as ops
from gradwire._graph.nodes import Expression
from gradwire._graph.rule_kit import product
from gradwire._onnx.operators.table import Takes, operator
from gradwire._onnx.tensors import Tensor, vector
from gradwire._shared.declarations.spec import require

_SUBSCRIPTS = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")
# Only the order of the products depends on these two.
_TYPICAL_LENGTH = 64
_MOST_CANDIDATES = 12


class _Term(NamedTuple):
    """An operand with a label for each axis of its expression."""

    tensor: Tensor
    labels: Sequence[str]

    def dims(self, labels: Sequence[str]) -> list[Any]:
        """With 1 for a label that it lacks."""
        own = dict(zip(self.labels, self.tensor.dims, strict=True))
        return [own.get(label, 1) for label in labels]

    def arranged(self, labels: Sequence[str]) -> Expression:
        return self.tensor.arranged([self.labels.index(x) for x in labels if x in self.labels])


@operator("Einsum", Takes.TENSORS, widens=True)
def _einsum(*operands: Tensor, equation: str) -> Tensor:
    inputs, output = labels_of(equation, [x.rank for x in operands])
    terms = [
        _without_repeats(_Term(Tensor(x.stored), [labels[axis] for axis in x.order]))
        for x, labels in zip(operands, inputs, strict=True)
    ]
    lengths: dict[str, int] = {}
    for term in terms:
        for label, length in zip(term.labels, term.tensor.shape, strict=True):
            lengths[label] = max(lengths.get(label, 0), length or _TYPICAL_LENGTH)
    # An axis of length 1 broadcasts, as if the operand lacked its label.
    terms = [_summed(x, _unstretched(x, lengths)) for x in terms]
    uses = Counter(itertools.chain(output, *(x.labels for x in terms)))
    terms = [_summed(x, [label for label in x.labels if uses[label] > 1]) for x in terms]
    while len(terms) > 1:
        first, second = _cheapest_pair(terms[:_MOST_CANDIDATES], uses, lengths)
        b, a = terms.pop(second), terms.pop(first)
        terms.insert(0, _contracted(a, b, _kept(a, b, uses)))
        uses.update(terms[0].labels)
        uses.subtract([*a.labels, *b.labels])
    return Tensor(terms[0].tensor.stored, [output.index(label) for label in terms[0].labels])


def labels_of(equation: str, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
    """Of each input's axes and the output's. An ellipsis's are numbers, counted from its end."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    parts = [x for x in map(_SUBSCRIPTS.fullmatch, [*left.split(","), right]) if x]
    is_valid = len(parts) == len(ranks) + 1 == left.count(",") + 2
    require(is_valid, "equation", equation, f"letters and at most one ... for {len(ranks)} inputs")

    def spelled(part: re.Match[str], hidden: int) -> list[str]:
        return [*part[1], *map(str, range(hidden if part[2] else 0, 0, -1)), *part[3]]

    hidden = [rank - len(x[1] + x[3]) for x, rank in zip(parts, ranks, strict=False)]
    inputs = [*map(spelled, parts, hidden)]
    fits = [*map(len, inputs)] == list(ranks)
    require(fits, "equation", equation, f"a label for each axis of inputs of ranks {list(ranks)}")
    counts = Counter(itertools.chain(*inputs))
    if arrow:
        output = spelled(parts[-1], max(hidden))
    else:
        once = sorted(label for label, count in counts.items() if count == 1 and label.isalpha())
        output = [*map(str, range(max(hidden), 0, -1)), *once]
    is_valid = len(set(output)) == len(output) and set(output) <= set(counts)
    require(is_valid, "equation", equation, "an output with labels of the inputs, each once")
    return inputs, output


def _without_repeats(term: _Term) -> _Term:
    """A label that it has twice reads a diagonal."""
    for label in [label for label, count in Counter(term.labels).items() for _ in range(count - 1)]:
        pair = [axis for axis, own in enumerate(term.labels) if own == label][:2]
        rest = [axis for axis in range(len(term.labels)) if axis not in pair]
        *sizes, length, _ = (term.tensor.dims[axis] for axis in rest + pair)
        square = ops.require_shape(
            term.tensor.arranged(rest + pair),
            vector([*sizes, length, length]),
            label=f"an input of Einsum, with both axes {label!r} last,",
        )
        diagonal = ops.reshape(square, vector([*sizes, length * length]))[..., :: length + 1]
        term = _Term(Tensor(diagonal), [*(term.labels[axis] for axis in rest), label])
    return term


def _unstretched(term: _Term, lengths: dict[str, int]) -> list[str]:
    pairs = zip(term.labels, term.tensor.shape, strict=True)
    return [label for label, length in pairs if length != 1 or lengths[label] == 1]


def _summed(term: _Term, kept: Sequence[str]) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in kept]
    return _Term(Tensor(ops.sum(term.tensor.stored, axes)), kept) if axes else term


def _kept(a: _Term, b: _Term, uses: Counter[str]) -> list[str]:
    """The labels that another term or the output has."""
    return [label for label, own in Counter([*a.labels, *b.labels]).items() if uses[label] > own]


def _cheapest_pair(
    terms: Sequence[_Term], uses: Counter[str], lengths: dict[str, int]
) -> tuple[int, int]:
    """The two whose product frees the most elements."""

    def growth(pair: tuple[int, int]) -> int:
        a, b = (terms[i] for i in pair)
        made, *freed = (
            math.prod(lengths[label] for label in labels)
            for labels in (_kept(a, b, uses), a.labels, b.labels)
        )
        return made - sum(freed)

    return min(itertools.combinations(range(len(terms)), 2), key=growth)


def _contracted(a: _Term, b: _Term, kept: Collection[str]) -> _Term:
    shared = [label for label in a.labels if label in b.labels]
    batch, inner = [x for x in shared if x in kept], [x for x in shared if x not in kept]
    rows, columns = ([label for label in x.labels if label not in shared] for x in (a, b))
    if not inner:
        labels = [*a.labels, *columns]
        x, y = (ops.reshape(term.arranged(labels), vector(term.dims(labels))) for term in (a, b))
        return _Term(Tensor(x * y), labels)
    if len(inner) > 1:
        # Once they are one axis, the product could not tell 2 by 3 from 3 by 2.
        wanted = vector([a.dims([label])[0] if label in inner else -1 for label in b.labels])
        same = ops.require_shape(b.tensor.stored, wanted, label="an operand of Einsum")
        b = _Term(Tensor(same), b.labels)
    (x, flip_x), (y, flip_y) = _matrices(a, batch, rows, inner), _matrices(b, batch, inner, columns)
    result = Tensor(ops.batch_mat_mul_v2(x, y, adj_x=flip_x, adj_y=flip_y))
    sizes = [*result.dims[:-2], *a.dims(rows), *b.dims(columns)]
    return _Term(Tensor(ops.reshape(result.stored, vector(sizes))), batch + rows + columns)


def _matrices(
    term: _Term, batch: list[str], rows: list[str], columns: list[str]
) -> tuple[Expression, bool]:
    """Transposed ones, if that leaves its last axis where it is."""
    is_flipped = term.labels[-1] in rows
    first, second = (columns, rows) if is_flipped else (rows, columns)
    sizes = [*term.dims(batch), product(term.dims(first)), product(term.dims(second))]
    return ops.reshape(term.arranged(batch + first + second), vector(sizes)), is_flipped
