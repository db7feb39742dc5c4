"""Settles which outliers to clip, by running the quantized model with each candidate range."""

from collections.abc import Callable, Mapping, Sequence

from gradwire._onnx.quantizing.ranges import Range

# Scales that are nearer to each other than this are not worth a trial.
_LEAST_RATIO = 1.3
_MOST_GRIDS_TRIED_ALONE = 6
# A smaller gain may be chance, since any change rounds every later value anew.
_LEAST_GAIN = 0.02

Ranges = dict[str, Range]


def best_ranges(
    candidates: Mapping[str, Sequence[Range]], error_of: Callable[[Ranges], float]
) -> Ranges:
    """Each grid has equally many candidates, with the likeliest first.

    All grids change together first, and then those whose candidates differ most change alone.
    """
    best = {name: x[0] for name, x in candidates.items()}
    spreads = {name: _ratio(x) for name, x in candidates.items()}
    doubtful = sorted([x for x in best if spreads[x] > _LEAST_RATIO], key=lambda x: -spreads[x])
    if not doubtful:
        return best
    columns = list(zip(*(candidates[name] for name in doubtful), strict=True))
    changes = [dict(zip(doubtful, column, strict=True)) for column in columns[1:]]
    changes += [{k: x} for k in doubtful[:_MOST_GRIDS_TRIED_ALONE] for x in candidates[k]]
    least = error_of(best)
    for change in changes:
        if any(_ratio([best[name], x]) > _LEAST_RATIO for name, x in change.items()):
            error = error_of(best | change)
            if error < (1 - _LEAST_GAIN) * least:
                best, least = best | change, error
    return best


def _ratio(ranges: Sequence[Range]) -> float:
    return max(x.scale for x in ranges) / min(x.scale for x in ranges)
