"""Adds up the gradients that flow into one tensor, some of which may be sparse."""

from typing import TypeAlias

from gradwire._graph import builders, rule_kit
from gradwire._graph.builders import SparseGradient
from gradwire._graph.nodes import Expression, Repeated
from gradwire._shared.tensors import INT64

Gradient: TypeAlias = Expression | SparseGradient


def total(terms: list[Gradient], tensor: Expression) -> Gradient | None:
    """The sum, which replaces the terms so that it is built once. It is sparse if they all are."""
    if len(terms) > 1:
        sparse = [term for term in terms if isinstance(term, SparseGradient)]
        rest: list[Gradient] = [term for term in terms if not isinstance(term, SparseGradient)]
        rest += [_merged(sparse, tensor)] if len(sparse) > 1 else sparse
        terms[:] = rest if len(rest) == 1 else [builders.add_n([dense(x, tensor) for x in rest])]
    return terms[0] if terms else None


def dense(gradient: Gradient, tensor: Expression) -> Expression:
    if isinstance(gradient, SparseGradient):
        return builders.unsorted_segment_sum(*gradient, rule_kit.rows(tensor))
    return gradient


def repeated(gradient: Gradient) -> Gradient:
    if isinstance(gradient, SparseGradient):
        return gradient._replace(output=Repeated(gradient.output))
    return Repeated(gradient)


def _merged(terms: list[SparseGradient], tensor: Expression) -> SparseGradient:
    indices = [term.sorted_unique_indices for term in terms]
    if len({part.dtype for part in indices}) > 1:
        indices = [rule_kit.as_dtype(part, INT64) for part in indices]
    rows = builders.concat_v2([term.output for term in terms], 0)
    return rule_kit.summed_rows(rows, builders.concat_v2(indices, 0), rule_kit.rows(tensor))
