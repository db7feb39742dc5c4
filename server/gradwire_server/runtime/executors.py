"""Chooses between interpreting a plan and replaying it. Both give the same bits."""

from gradwire_server.compiler.plan import Plan
from gradwire_server.runtime.execution import Execution

# A shorter program has too little Python to save.
_LEAST_REPLAYED_STEPS = 3
# Binding costs about two interpreted runs, so it waits for a plan's second call. Past this size
# that is nothing beside the work, and an arena saves memory.
_LEAST_BYTES_BOUND_AT_ONCE = 64 << 20


def executor(plan: Plan, device: str, *, as_sent: bool) -> type[Execution]:
    plan.runs += 1
    is_worth_it = plan.runs > 1 or plan.peak_bytes >= _LEAST_BYTES_BOUND_AT_ONCE
    if as_sent or not is_worth_it or len(plan.steps) < _LEAST_REPLAYED_STEPS:
        return Execution
    if device != "cpu":
        return Execution
    # Not at the top, since it loads LLVM, which a GPU's server does without.
    from gradwire_server.runtime.replay import Replay

    return Replay
