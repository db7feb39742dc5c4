"""Worker threads. They take small tasks first, then slices of running tasks, then large tasks."""

import itertools
import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from gradwire_server.cpu.team import Team

# A task reports its own outcome, and never raises.
Task: TypeAlias = Callable[[], None]

# How often a helper looks for its leader's next kernel before it sleeps: about 0.6 ms in all.
_PATIENCE = 900


class _Slices:
    def __init__(self, count: int, run: Callable[[int], None]) -> None:
        self.count = count
        self.run = run
        self.indices = itertools.count()
        self.errors: list[BaseException] = []
        self.helpers = 0
        self.helpers_left = threading.Event()

    def run_next(self) -> bool:
        """False once there is nothing more to start."""
        index = next(self.indices)
        if index >= self.count or self.errors:
            return False
        try:
            self.run(index)
        except BaseException as error:
            self.errors.append(error)
        return True


class WorkerPool:
    def __init__(self, workers: int, enter_thread: Callable[[], None]) -> None:
        self.workers = workers
        self._small: deque[Task] = deque()
        self._large: deque[Task] = deque()
        self._shared: list[_Slices] = []
        # A team stands here once for each helper that it has asked for, and then for each it has.
        self._invitations: list[Team] = []
        self._serving: list[Team] = []
        self._changed = threading.Condition()
        self._closed = False
        self._thread = threading.local()
        for number in range(workers):
            name = f"gradwire-worker-{number}"
            threading.Thread(
                target=self._work, args=(enter_thread,), name=name, daemon=True
            ).start()

    @property
    def queued(self) -> int:
        return len(self._small) + len(self._large)

    def submit(self, task: Task, *, small: bool) -> None:
        with self._changed:
            (self._small if small else self._large).append(task)
            self._call(1)

    def withdraw(self, task: Task) -> bool:
        """Drops a task, unless it has started."""
        with self._changed:
            for queue in (self._small, self._large):
                if task in queue:
                    queue.remove(task)
                    return True
        return False

    def parallel(self, count: int, run: Callable[[int], None]) -> None:
        """Runs slices on the calling worker and on idle ones. The first error stops the rest."""
        slices = _Slices(count, run)
        with self._changed:
            self._shared.append(slices)
            self._call(min(count, self.workers) - 1)
        while slices.run_next():
            self.let_small_job_in()
        with self._changed:
            self._retire(slices)
            helped = slices.helpers > 0
        if helped:
            slices.helpers_left.wait()
        if slices.errors:
            # No cycle may hold the error: its traceback holds the call's tensors.
            del slices.errors[1:]
            raise slices.errors.pop()

    def gather(self, helpers: int) -> Team:
        """The calling worker's team. Idle workers join it, until it has that many."""
        team: Team = self._thread.team
        team.members, team.offer = helpers + 1, next(team.offers)
        if team.helpers < helpers:
            with self._changed:
                self._invitations += [team] * (helpers - team.helpers)
                self._changed.notify(helpers - team.helpers)
                team.helpers = helpers
        return team

    def let_small_job_in(self) -> None:
        """Runs a waiting small task on the calling worker, between two pieces of its own work."""
        if not self._small or self._thread.interrupted:
            return
        with self._changed:
            task = self._small.popleft() if self._small else None
        if task is not None:
            self._thread.interrupted = True
            try:
                task()
            finally:
                self._thread.interrupted = False

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _work(self, enter_thread: Callable[[], None]) -> None:
        self._thread.interrupted = False
        self._thread.team = Team()
        enter_thread()
        while self._work_once():
            pass

    def _work_once(self) -> bool:
        with self._changed:
            while not (self._small or self._shared or self._invitations or self._large):
                if self._closed:
                    return False
                self._changed.wait()
            if self._small or not (self._shared or self._invitations):
                work = partial(self._lead, (self._small or self._large).popleft())
            elif self._shared:
                self._shared[0].helpers += 1
                work = partial(self._help, self._shared[0])
            else:
                work = self._join(self._invitations.pop(0))
        work()
        return True

    def _call(self, workers: int) -> None:
        """Wakes workers, and brings helpers back to choose their work afresh."""
        self._changed.notify(workers)
        for team in self._serving:
            team.recalls += 1

    def _lead(self, task: Task) -> None:
        task()
        team = self._thread.team
        if team.helpers:
            with self._changed:
                team.recalls += 1
                team.helpers -= self._invitations.count(team)
                self._invitations = [other for other in self._invitations if other is not team]

    def _join(self, team: Team) -> partial[None]:
        self._serving.append(team)
        # A waiting task is a better use of a worker than waiting for a kernel.
        patience = 1 if self._large else _PATIENCE
        return partial(self._serve, team, team.recalls, patience, self._serving.count(team))

    def _serve(self, team: Team, recalls: int, patience: int, seat: int) -> None:
        served = 0
        while Team.serve is not None:
            Team.serve(team.address, recalls, patience, seat)
            # While this worker waited for the GIL, its leader may have counted on it again.
            if team.offer in (0, served) or team.recalls != recalls:
                break
            served = team.offer
        with self._changed:
            self._serving.remove(team)
            team.helpers -= 1

    def _help(self, slices: _Slices) -> None:
        more = True
        while more and not self._small:
            more = slices.run_next()
        with self._changed:
            if not more:
                self._retire(slices)
            slices.helpers -= 1
            if slices.helpers == 0 and slices not in self._shared:
                slices.helpers_left.set()

    def _retire(self, slices: _Slices) -> None:
        if slices in self._shared:
            self._shared.remove(slices)
