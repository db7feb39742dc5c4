"""Chooses between interpreting a plan and replaying it. Both give the same bits."""

from collections.abc import Callable
from functools import partial

from gradwire_server.compiler.plan import Plan
from gradwire_server.runtime.execution import Execution

# A shorter program has too little Python to save.
_LEAST_REPLAYED_STEPS = 3
# Binding costs about two interpreted runs, so it waits for a plan's second call. On the CPU, past
# this size that is nothing beside the work, and an arena saves memory.
_LEAST_BYTES_BOUND_AT_ONCE = 64 << 20


def executor(plan: Plan, device: str, *, as_sent: bool) -> Callable[..., Execution]:
    plan.runs += 1
    is_large = device == "cpu" and plan.peak_bytes >= _LEAST_BYTES_BOUND_AT_ONCE
    is_worth_it = plan.runs > 1 or is_large
    if as_sent or len(plan.steps) < _LEAST_REPLAYED_STEPS:
        return Execution
    if not is_worth_it and (device != "cpu" or not plan.program.cached_bytes):
        return Execution
    # Not at the top, since one needs CuPy and the other LLVM, and a server may lack either.
    if device != "cpu":
        from gradwire_server.runtime.graph_replay import GraphReplay

        return GraphReplay
    from gradwire_server.runtime.replay import Replay
    from gradwire_server.runtime.steady_steps import SteadyReplay, steady_steps

    if is_worth_it:
        return Replay
    steady = steady_steps(plan)
    return Execution if steady is None else partial(SteadyReplay, steady)
