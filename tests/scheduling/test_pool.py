"""The worker pool, and handing work to it from the event loop."""

import asyncio
import math
import queue
import random
import threading
from collections import Counter
from functools import partial

import numpy as np
import pytest
from numba import types

from gradwire import GradwireError
from gradwire_server.cpu import jit
from gradwire_server.cpu.backend import CpuBackend
from gradwire_server.device.compiling import compiling_here
from gradwire_server.runtime.direct import on_worker
from gradwire_server.runtime.workspace import CallWorkspace
from gradwire_server.scheduling.budget import Budget, Reservation
from gradwire_server.scheduling.handoff import Handoff
from gradwire_server.scheduling.pool import WorkerPool
from tests.scheduling.turns import take_turns


@pytest.fixture
def pool_of():
    pools = []
    yield lambda workers: pools.append(WorkerPool(workers, lambda: None)) or pools[-1]
    for pool in pools:
        pool.close()


def occupy(pool):
    """Keeps one worker busy until the event is set."""
    started, release = threading.Event(), threading.Event()
    pool.submit(lambda: (started.set(), release.wait()), small=False)
    started.wait()
    return release


@pytest.mark.parametrize("seed", range(10))
def test_every_slice_runs_once_and_before_its_job_goes_on(pool_of, seed):
    chance = random.Random(seed)
    pool, ended = pool_of(chance.choice([1, 2, 8])), queue.SimpleQueue()

    def job(count):
        ran = []
        # Yields the GIL, so that slices overlap.
        pool.parallel(count, lambda index: (threading.Event().wait(1e-5), ran.append(index)))
        ended.put(sorted(ran) == list(range(count)))

    for count in [chance.randint(1, 30) for _ in range(40)]:
        pool.submit(lambda count=count: job(count), small=chance.random() < 0.5)
    assert Counter(ended.get() for _ in range(40)) == {True: 40}


def test_idle_workers_share_the_slices(pool_of):
    pool, together, ended = pool_of(3), threading.Barrier(3), queue.SimpleQueue()
    threads = set()

    def run(index):
        threads.add(threading.get_ident())
        together.wait()

    pool.submit(lambda: ended.put(pool.parallel(3, run)), small=False)
    ended.get()
    assert len(threads) == 3


def test_an_error_stops_the_later_slices(pool_of):
    pool, ran, ended = pool_of(1), [], queue.SimpleQueue()

    def job():
        try:
            pool.parallel(9, lambda index: ran.append(1 / (2 - index)))
        except ZeroDivisionError:
            ended.put(ran)

    pool.submit(job, small=False)
    assert ended.get() == [0.5, 1]


def test_small_jobs_go_first_and_between_slices(pool_of):
    pool, order = pool_of(1), queue.SimpleQueue()

    def run(index):
        order.put(f"slice {index}")
        if index == 0:
            pool.submit(lambda: order.put("later small"), small=True)

    release = occupy(pool)
    pool.submit(lambda: pool.parallel(2, run), small=False)
    pool.submit(lambda: order.put("small"), small=True)
    release.set()
    assert [order.get() for _ in range(4)] == ["small", "slice 0", "later small", "slice 1"]


def test_work_that_is_cancelled_in_the_queue_never_runs(pool_of):
    async def main():
        pool, handoff, ran = pool_of(1), Handoff(), []
        release = occupy(pool)
        waiting = asyncio.create_task(handoff.run(pool, lambda: ran.append(1), small=False))
        await take_turns(2)
        assert pool.queued == 1
        waiting.cancel()
        await asyncio.wait([waiting])
        release.set()
        assert await Handoff().run(pool, lambda: 7, small=False) == 7
        assert (handoff.running, ran) == (False, [])

    asyncio.run(main())


def test_work_that_is_cancelled_while_it_runs_reports_its_end(pool_of):
    async def main():
        handoff, started, release = Handoff(), threading.Event(), threading.Event()
        work = lambda: (started.set(), release.wait(), 1 / 0)  # noqa: E731
        running = asyncio.create_task(handoff.run(pool_of(1), work, small=False))
        await asyncio.to_thread(started.wait)
        running.cancel()
        await asyncio.wait([running])
        assert handoff.running
        ended = asyncio.get_running_loop().create_future()
        handoff.on_end = ended.set_result
        release.set()
        assert isinstance(await ended, ZeroDivisionError)
        assert not handoff.running

    asyncio.run(main())


@jit.shared([(jit.writes(types.int64),)])
def count_visits(visits, start, stop):
    for i in range(start, stop):
        visits[i] += 1


def workspace_of(pool):
    space = CallWorkspace(CpuBackend(), Budget(1), Reservation("", 0))
    space.allow(pool, math.inf)
    return space


@pytest.mark.parametrize("seed", range(6))
def test_a_team_visits_every_element_once_while_other_jobs_call_its_helpers_away(pool_of, seed):
    chance = random.Random(seed)
    pool, ended = pool_of([1, 2, 8][seed % 3]), queue.SimpleQueue()

    def job(size, step):
        visits, space = np.zeros(size, np.int64), workspace_of(pool)
        # Several kernels in a row, as in a program, so that helpers linger between them.
        for done in range(1, 6):
            space.launch(size, step, count_visits, visits)
            ended.put(bool((visits == done).all()))

    compiling_here(lambda: workspace_of(None).launch(1, 1, count_visits, np.zeros(1, np.int64)))
    for _ in range(60):
        sizes = chance.randint(0, 200_000), chance.choice([100, 5000, 100_000])
        pool.submit(partial(job, *sizes), small=chance.random() < 0.5)
    assert Counter(ended.get() for _ in range(300)) == {True: 300}


def test_a_cancelled_team_stops_after_its_round(pool_of):
    pool, visits = pool_of(2), np.zeros(10_000, np.int64)
    space = workspace_of(pool)
    space.cancel()
    run = partial(space.launch, visits.size, 10, count_visits, visits)
    with pytest.raises(GradwireError, match="the caller has gone"):
        on_worker(pool, partial(compiling_here, run))
    assert 0 < visits.sum() < 1000
