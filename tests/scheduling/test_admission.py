"""Early refusals, on a clock that the tests move."""

import asyncio
from types import SimpleNamespace

import pytest

from gradwire._shared.errors import BusyError
from gradwire_server.codec.arguments import read_argument
from gradwire_server.codec.programs import read_program
from gradwire_server.compiler.plan import make_plan
from gradwire_server.cpu.backend import CpuBackend
from gradwire_server.scheduling import admission
from gradwire_server.scheduling.admission import Admission
from gradwire_server.scheduling.forecast import Forecast
from gradwire_server.scheduling.limits import Limits
from gradwire_server.scheduling.scheduler import Scheduler
from tests.messages import lrn_of, shaped
from tests.scheduling.turns import settle, take_turns


def plan_of(*ops):
    """A chain of these ops on 24 MiB, of which one at a time fits in 64 MiB."""
    request = lrn_of(shaped([1, 6, 1024, 1024]))
    del request.program.steps[:], request.program.fetch[:]
    source = {"argument": 0}
    for number, op in enumerate(ops):
        request.program.steps.add(
            **{op: {"input": source} if op == "lrn" else {"inputs": [source]}}
        )
        source = {"step_output": {"step": number}}
    spec = read_argument(request.arguments[0], "x").spec
    return make_plan(read_program(Limits(), request.program, 1).program, ((spec, False),))


def test_each_sequence_of_ops_has_a_forecast_of_its_own():
    forecast, slow, quick = Forecast(), plan_of("lrn", "lrn"), plan_of("add_n", "add_n")
    unlearned = forecast.seconds(quick, 0)
    forecast.learn(slow, 8.0, finished=True)
    assert forecast.seconds(plan_of("lrn", "lrn"), 0) == pytest.approx(unlearned + 8)
    assert forecast.seconds(quick, 0) == unlearned
    forecast.learn(slow, 0.1, finished=False)
    assert forecast.seconds(slow, 0) == pytest.approx(unlearned + 8)


@pytest.mark.parametrize(
    ("kernel_seconds", "timeout", "others", "refused"),
    [
        (3.0, 14, 1, True),
        # The first call's ten seconds of transfer have taught nothing.
        (0.0, 14, 1, False),
        (0.0, 10.01, 1, True),
        (3.0, 60, 1, False),
        # Nobody could use its turn.
        (3.0, 14, 0, False),
    ],
)
def test_a_call_that_would_expire_halfway_gives_its_turn_away(
    monkeypatch, kernel_seconds, timeout, others, refused
):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(admission, "perf_counter", lambda: clock.now)
    scheduler, plan = Scheduler(CpuBackend(64 << 20), Limits(workers=1)), plan_of("lrn")
    scheduler.forecast.learn(plan, kernel_seconds, finished=True)

    async def enter(timeout):
        call = Admission(scheduler, plan, timeout)
        try:
            await call.enter(24 << 20)
        except BusyError as error:
            return "left to the deadline" in str(error)
        finally:
            call.leave()
        return False

    async def main():
        first = Admission(scheduler, plan, None)
        await first.enter(24 << 20)
        calls = [asyncio.create_task(enter(seconds)) for seconds in [timeout] + [None] * others]
        await take_turns(5)
        clock.now = 10.0
        first.leave()
        assert await settle(calls) == [refused] + [False] * others

    asyncio.run(main())
    scheduler.close()
    assert (scheduler.active_calls, scheduler.budget.in_use) == (0, 0)
