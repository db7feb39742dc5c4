"""The user's own choice of what trains."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

from gradwire._onnx.weights.deciding import Weight
from gradwire._onnx.weights.exporters import modules_of
from gradwire._shared.declarations.spec import require
from gradwire._shared.errors import InvalidArgumentError

_ADVICE = "`gradwire inspect` lists the weights and their readers"


@dataclass(frozen=True)
class Choice:
    train: tuple[str, ...] = ()
    freeze: tuple[str, ...] = ()

    @classmethod
    def of(cls, train: Any, freeze: Any) -> "Choice":
        return cls(patterns_of("train", train), patterns_of("freeze", freeze))

    def applied(self, weights: Mapping[str, Weight]) -> dict[str, Weight]:
        chosen = dict(weights)
        if self.train:
            picked = {name: x for x in self.train for name in _to_train(x, weights)}
            for name, weight in weights.items():
                if (name in picked) != weight.trains:
                    verdict = repr(picked[name]) if name in picked else "no pattern"
                    chosen[name] = _overruled(weight, f"{verdict} chooses it to train")
        for pattern in self.freeze:
            for name in matching("freeze", pattern, weights):
                if chosen[name].trains:
                    chosen[name] = _overruled(chosen[name], f"{pattern!r} freezes it")
        return chosen


def patterns_of(label: str, given: Any) -> tuple[str, ...]:
    listed = (
        tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    )
    require(all(isinstance(x, str) for x in listed), label, given, "a pattern or a list of them")
    return listed


def _overruled(weight: Weight, words: str) -> Weight:
    return replace(weight, trains=not weight.trains, reason=f"{words} ({weight.reason})")


def _to_train(pattern: str, weights: Mapping[str, Weight]) -> list[str]:
    """A module's pattern also matches its statistics and epsilons, which it does not mean."""
    names = matching("train", pattern, weights)
    if usual := [name for name in names if weights[name].trains]:
        return usual
    named = [
        x for x in names if weights[x].has_gradient and _is_any(pattern, _names(x, weights[x]))
    ]
    if not named:
        raise InvalidArgumentError(
            f"the pattern {pattern!r:.200} to train matches only weights that do not train, such "
            f"as {names[0]!r:.200} ({weights[names[0]].reason:.200}); {_ADVICE}"
        )
    return named


def matching(verb: str, pattern: str, weights: Mapping[str, Weight]) -> list[str]:
    names = [k for k, x in weights.items() if _is_any(pattern, [k, *labels_of(x)])]
    if not names:
        raise InvalidArgumentError(
            f"the pattern {pattern!r:.200} to {verb} matches no weight, and no node or module "
            f"that reads one; {_ADVICE}"
        )
    return names


def labels_of(weight: Weight) -> set[str]:
    """What a pattern may match it by, beside its name."""
    readers = (x for node in weight.readers for x in (node.name, *modules_of(node)))
    return {*weight.other_names, *readers}


def _names(name: str, weight: Weight) -> list[str]:
    return [name, *weight.other_names]


def _is_any(pattern: str, texts: list[str]) -> bool:
    return any(text == pattern or fnmatchcase(text, pattern) for text in texts if text)
