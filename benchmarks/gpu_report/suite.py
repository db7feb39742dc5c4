"""The tests that run on the device, each as a row."""

import importlib.util
import os
from collections.abc import Generator
from typing import Any

import pytest

from benchmarks.gpu_report.machine import OPTIONAL
from benchmarks.gpu_report.protocol import Outcome, Result
from benchmarks.gpu_report.worker import Recorder, end_with

# It reaches every kernel, so it goes first in case the time runs out.
_FIRST = "test_examples_in_every_dtype"
_NOTE_LINES = 12
_SERVERS = {"device_server", "compiling_server", "plain_server"}


def run(recorder: Recorder) -> None:
    _run(recorder, "tests/ops")


def run_compiler(recorder: Recorder) -> None:
    """Fused kernels beside the steps as they were sent, and graphs beside the interpreter."""
    # What is slow to emulate is quick on a card.
    _run(recorder, "tests/compiler", *([] if recorder.order.emulated else ["-m", ""]))


def run_tables(recorder: Recorder) -> None:
    if importlib.util.find_spec("numba"):
        _run(recorder, "tests/tables")
    elif recorder.order.shard == 0:
        recorder.record(Result("keyed tables", Outcome.LEFT_OUT, note="their index needs numba"))


def _run(recorder: Recorder, *chosen: str) -> None:
    # Whatever plugins the machine has would only slow the start, or change the run.
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    arguments = [*chosen, f"--devices={recorder.order.device}", "-qq", "--tb=short"]
    # Its capture would swallow a dying worker's last words.
    arguments += ["--capture=no", "-p", "no:faulthandler", "-p", "no:cacheprovider"]
    arguments += ["--continue-on-collection-errors", "-W", "ignore::pytest.PytestConfigWarning"]
    status = pytest.main(arguments, [_Plugin(recorder)])
    if status in (pytest.ExitCode.INTERNAL_ERROR, pytest.ExitCode.USAGE_ERROR):
        raise RuntimeError(f"pytest ended with {status!r}")


class _Plugin:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        order = self._recorder.order
        if not report.passed and order.shard == 0 and report.nodeid not in order.done:
            result = _result(report.nodeid, report)
            if lacking := [x for x in OPTIONAL if f"No module named '{x}'" in result.note]:
                result = Result(report.nodeid, Outcome.LEFT_OUT, note=f"it needs {lacking[0]}")
            self._recorder.record(result)

    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        tests = {item.nodeid: item for item in items if _SERVERS & {*item.fixturenames}}
        names = sorted(tests, key=lambda name: _FIRST not in name)
        items[:] = [tests[name] for name in self._recorder.plan(names)]

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, Any, Any]:
        value = yield
        if fixturedef.argname in _SERVERS:
            end_with(value)
        return value

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        if self._recorder.is_out_of_time:
            pytest.exit("out of time")
        self._recorder.start(nodeid)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: Any, call: Any) -> Generator[None, Any, Any]:
        report = yield
        if report.when == "call" or not report.passed:
            result, error = _result(item.nodeid, report), call.excinfo and call.excinfo.value
            if isinstance(error, ModuleNotFoundError) and error.name in OPTIONAL:
                result = Result(item.nodeid, Outcome.LEFT_OUT, note=f"it needs {error.name}")
            self._recorder.record(result)
        if report.when == "setup" and report.failed and _SERVERS.isdisjoint(item.funcargs):
            item.session.shouldstop = "the server does not start"
        return report


def _result(name: str, report: Any) -> Result:
    if report.passed:
        return Result(name)
    if report.skipped:
        return Result(name, Outcome.LEFT_OUT, note=report.longrepr[2])
    lines = report.longreprtext.splitlines()
    errors = [line[1:].strip() for line in lines if line.startswith("E ") and line[1:].strip()]
    # The last lines may hold a server's log, or the example that failed.
    shown = (
        errors if len(errors) <= 2 * _NOTE_LINES else errors[:_NOTE_LINES] + errors[-_NOTE_LINES:]
    )
    return Result(name, Outcome.FAILED, note="\n".join(shown or lines[-_NOTE_LINES:]))
