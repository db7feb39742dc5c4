"""Einstein sums, as matrix products of two operands at a time."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from gradwire._graph import builders as ops
from gradwire._graph.inference import partial_shape
from gradwire._graph.nodes import Expression
from gradwire._graph.operands import cast
from gradwire._graph.rule_kit import dims, product, rank
from gradwire._numpy import dtypes
from gradwire._numpy.axes import permuted, with_lengths
from gradwire._numpy.shapes import diagonal
from gradwire._numpy.table import UnsupportedError, implements
from gradwire._shared.declarations.spec import require

_SUBSCRIPTS = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")
# Only the order of the products depends on these two.
_TYPICAL_LENGTH = 64
_MOST_CANDIDATES = 12


class Term(NamedTuple):
    """A tensor with a label for each axis."""

    tensor: Expression
    labels: Sequence[str]

    def dims(self, labels: Sequence[str]) -> list[Any]:
        """With 1 for a label that it lacks."""
        own = dict(zip(self.labels, dims(self.tensor), strict=True))
        return [own.get(label, 1) for label in labels]

    def arranged(self, labels: Sequence[str]) -> Expression:
        return permuted(self.tensor, [self.labels.index(x) for x in labels if x in self.labels])


@implements(
    "einsum",
    "It always chooses the order of its products. A summed axis of length 1 broadcasts only if "
    "that is known before the run.",
)
def _einsum(subscripts: Any, /, *operands: Any, optimize: Any = False) -> Expression:
    if not isinstance(subscripts, str):
        raise UnsupportedError("lists of axes are not supported, expected subscripts as a string")
    tensors = dtypes.promoted(operands)
    inputs, output = labels_of(subscripts, [rank(x) for x in tensors], "subscripts")
    wide = [dtypes.widened(dtypes.countable(x)) for x in tensors]
    return cast(
        contracted(list(map(Term, wide, inputs)), output).arranged(output), tensors[0].dtype
    )


def labels_of(
    equation: str, ranks: Sequence[int], name: str = "equation"
) -> tuple[list[list[str]], list[str]]:
    """Of each input's axes and the output's. An ellipsis's are numbers, counted from its end."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    parts = [x for x in map(_SUBSCRIPTS.fullmatch, [*left.split(","), right]) if x]
    is_valid = len(parts) == len(ranks) + 1 == left.count(",") + 2
    require(is_valid, name, equation, f"letters and at most one ... for {len(ranks)} inputs")

    def spelled(part: re.Match[str], hidden: int) -> list[str]:
        return [*part[1], *map(str, range(hidden if part[2] else 0, 0, -1)), *part[3]]

    hidden = [count - len(x[1] + x[3]) for x, count in zip(parts, ranks, strict=False)]
    inputs = [*map(spelled, parts, hidden)]
    fits = [*map(len, inputs)] == list(ranks)
    require(fits, name, equation, f"a label for each axis of inputs of ranks {list(ranks)}")
    counts = Counter(itertools.chain(*inputs))
    if arrow:
        output = spelled(parts[-1], max(hidden))
    else:
        once = sorted(label for label, count in counts.items() if count == 1 and label.isalpha())
        output = [*map(str, range(max(hidden), 0, -1)), *once]
    is_valid = len(set(output)) == len(output) and set(output) <= set(counts)
    require(is_valid, name, equation, "an output with labels of the inputs, each once")
    return inputs, output


def contracted(operands: Sequence[Term], output: Sequence[str]) -> Term:
    """It has the output's labels, in whatever order costs no transpose."""
    terms = [_without_repeats(term) for term in operands]
    lengths: dict[str, int] = {}
    for term in terms:
        for label, length in zip(term.labels, partial_shape(term.tensor), strict=True):
            lengths[label] = max(lengths.get(label, 0), length or _TYPICAL_LENGTH)
    # An axis of length 1 broadcasts, as if the operand lacked its label.
    terms = [_summed(x, _unstretched(x, lengths)) for x in terms]
    uses = Counter(itertools.chain(output, *(x.labels for x in terms)))
    terms = [_summed(x, [label for label in x.labels if uses[label] > 1]) for x in terms]
    while len(terms) > 1:
        first, second = _cheapest_pair(terms[:_MOST_CANDIDATES], uses, lengths)
        b, a = terms.pop(second), terms.pop(first)
        terms.insert(0, multiplied(a, b, _kept(a, b, uses)))
        uses.update(terms[0].labels)
        uses.subtract([*a.labels, *b.labels])
    return terms[0]


def _without_repeats(term: Term) -> Term:
    """A label that it has twice reads a diagonal."""
    for label in [label for label, count in Counter(term.labels).items() for _ in range(count - 1)]:
        i, j = [axis for axis, own in enumerate(term.labels) if own == label][:2]
        name = f"an input of Einsum, with both axes {label!r},"
        square = with_lengths(name, term.tensor, {j: dims(term.tensor)[i]})
        rest = [own for axis, own in enumerate(term.labels) if axis not in (i, j)]
        term = Term(diagonal(square, 0, i, j), [*rest, label])
    return term


def _unstretched(term: Term, lengths: dict[str, int]) -> list[str]:
    pairs = zip(term.labels, partial_shape(term.tensor), strict=True)
    return [label for label, length in pairs if length != 1 or lengths[label] == 1]


def _summed(term: Term, kept: Sequence[str]) -> Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in kept]
    return Term(ops.sum(term.tensor, axes), kept) if axes else term


def _kept(a: Term, b: Term, uses: Counter[str]) -> list[str]:
    """The labels that another term or the output has."""
    return [label for label, own in Counter([*a.labels, *b.labels]).items() if uses[label] > own]


def _cheapest_pair(
    terms: Sequence[Term], uses: Counter[str], lengths: dict[str, int]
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


def multiplied(a: Term, b: Term, kept: Collection[str]) -> Term:
    """Summed over the labels that they share and that are not kept."""
    shared = [label for label in a.labels if label in b.labels]
    batch, inner = [x for x in shared if x in kept], [x for x in shared if x not in kept]
    rows, columns = ([label for label in x.labels if label not in shared] for x in (a, b))
    if not inner:
        labels = [*a.labels, *columns]
        x, y = (ops.reshape(term.arranged(labels), term.dims(labels)) for term in (a, b))
        return Term(x * y, labels)
    if len(inner) > 1:
        # Once they are one axis, the product could not tell 2 by 3 from 3 by 2.
        wanted = dict(zip(map(b.labels.index, inner), a.dims(inner), strict=True))
        b = Term(with_lengths("an operand of Einsum", b.tensor, wanted), b.labels)
    (x, flip_x), (y, flip_y) = _matrices(a, batch, rows, inner), _matrices(b, batch, inner, columns)
    result = ops.batch_mat_mul_v2(x, y, adj_x=flip_x, adj_y=flip_y)
    sizes = [*dims(result)[:-2], *a.dims(rows), *b.dims(columns)]
    return Term(ops.reshape(result, sizes), batch + rows + columns)


def _matrices(
    term: Term, batch: list[str], rows: list[str], columns: list[str]
) -> tuple[Expression, bool]:
    """Transposed ones, if that leaves its last axis where it is."""
    is_flipped = term.labels[-1] in rows
    first, second = (columns, rows) if is_flipped else (rows, columns)
    sizes = [*term.dims(batch), product(term.dims(first)), product(term.dims(second))]
    return ops.reshape(term.arranged(batch + first + second), sizes), is_flipped
