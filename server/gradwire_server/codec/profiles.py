"""Encodes a call's profile, in terms of the steps that the caller sent."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from gradwire.v1.service_pb2 import Profile
from gradwire_server.compiler.program import Program, Step
from gradwire_server.ops.tables.declarations import OPS as TABLE_OPS

# At the usual length of an op's name, a step takes about half of this in all its fields.
_BYTES_PER_STEP = 96


def profile_bytes(sent: Program) -> int:
    """The room that a reply leaves for it."""
    texts = sum([8 + len(label.text.encode()) for label in sent.labels])
    return _BYTES_PER_STEP * (1 + len(sent.steps)) + texts


def profile_of_steps(sent: Program, ran: Program, seconds: Mapping[Step, float]) -> Profile:
    entries: dict[tuple[str, tuple[int, ...]], float] = defaultdict(float)
    step_seconds = [0.0] * len(sent.sent_ops)
    for step in ran.steps:
        spent = seconds.get(step, 0.0)
        if step.number is not None:
            step_seconds[step.number] += spent
        if step.number is not None or spent:
            entries[_entry_of(step, sent.sent_ops)] += spent
    profile = Profile(step_seconds=step_seconds, step_ops=sent.sent_ops)
    for (op, numbers), spent in entries.items():
        profile.entries.add(op=op, seconds=spent, steps=numbers)
    for label in sent.labels:
        profile.labels.add(**label._asdict())
    return profile


def _entry_of(step: Step, sent_ops: Sequence[str]) -> tuple[str, tuple[int, ...]]:
    """A step that only serves one of the caller's, as a check or a copy does, is part of that."""
    own = [x.number for x in step.parts if x.number is not None and x.op.name == sent_ops[x.number]]
    if step.op in TABLE_OPS and step.number is not None:
        own = [step.number]
    if own or step.number is None:
        return step.op.name, tuple(sorted(set(own)))
    return sent_ops[step.number], (step.number,)
