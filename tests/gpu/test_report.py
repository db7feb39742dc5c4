"""How the GPU report meets trouble. CI runs the whole of it by `make gpu-report`."""

import json
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest

from benchmarks.gpu_report import supervisor
from benchmarks.gpu_report.journal import Journal
from benchmarks.gpu_report.protocol import Order
from harness.servers import ROOT, environment, wait_until
from tests import devices

emulates = pytest.mark.skipif(bool(devices.why_missing("emulated")), reason="needs CuPy and g++")
# The report must run on a machine that lacks any of these.
MAY_LACK = """
    click grpc_health grpc_reflection hypothesis llvmlite numba onnx prometheus_client
    psutil pytest_timeout safetensors threadpoolctl torch tqdm trustme uvloop xdist
"""
HIDE_THEM = f"""
from importlib.machinery import PathFinder
hidden, find = {MAY_LACK.split()}, PathFinder.find_spec
PathFinder.find_spec = classmethod(lambda _, name, *x: None if name in hidden else find(name, *x))
"""


def saved(folder):
    rows = map(json.loads, (folder / "gpu-report.jsonl").read_text().splitlines())
    return {row["name"]: row for row in rows}


def outcomes(rows):
    return {name: row["outcome"] for name, row in rows.items()}


@pytest.fixture
def stage(tmp_path):
    def run(function, **order):
        journal = Journal(tmp_path)
        journal.begin("trial", "")
        order = Order(f"tests.gpu.troubles:{function}", **order)
        supervisor.run_stage(order, journal, env=environment())
        journal.end()
        return saved(tmp_path)

    return run


def test_it_goes_on_past_an_error_and_a_crash(stage):
    rows = stage("every_kind")
    assert list(outcomes(rows).values()) == ["FAILED", "passed", "FAILED", "passed"]
    assert rows["raises"]["note"] == "ValueError: a reason"
    assert rows["raises"]["figures"] == {"measured first": 1.5}
    assert re.search(r"(?s)Segmentation fault.* in _crashes", rows["crashes"]["note"])


def test_a_crash_between_two_reads_keeps_its_traceback(stage, monkeypatch):
    start = supervisor._Worker.__init__

    def start_and_stall(worker, *arguments):
        start(worker, *arguments)
        read = worker._output.read

        def read_late():
            worker._process.wait()
            return read()

        worker._output.read = read_late

    monkeypatch.setattr(supervisor._Worker, "__init__", start_and_stall)
    assert " in _crashes" in stage("every_kind")["crashes"]["note"]


def test_a_hang_is_ended_with_all_that_it_started(stage):
    rows = stage("hang", patience=4)
    assert outcomes(rows) == {"hangs": "FAILED", "after a hang": "passed"}
    child = Path("/proc", re.search(r"child (\d+)", rows["hangs"]["note"])[1], "cmdline")
    wait_until(lambda: not (child.exists() and child.read_text()))


def test_a_stage_keeps_to_its_time_and_fails_if_it_shows_nothing(stage, monkeypatch, capsys):
    monkeypatch.setattr(supervisor, "GRACE_SECONDS", 0.1)
    rows = stage("hang", stop_at=time.monotonic() + 4)
    assert outcomes(rows) == {"hangs": "cut short", "the stage": "FAILED"}
    assert "1 not reached" in capsys.readouterr().out


def test_workers_side_by_side_run_each_row_once(stage, tmp_path):
    rows = stage("many", shards=2)
    assert outcomes(rows) == {f"row {n}": "FAILED" if n == 2 else "passed" for n in range(7)}
    assert len((tmp_path / "gpu-report.jsonl").read_text().splitlines()) == 7
    assert len({row["figures"].get("pid") for row in rows.values()} - {None}) == 3


@pytest.mark.parametrize(
    ("function", "name", "words"),
    [("never_starts", "the worker", "no way"), ("race", "the sanitizer", "Race reported in sum")],
)
def test_a_failure_outside_any_row_counts(stage, function, name, words):
    row = stage(function)[name]
    assert row["outcome"] == "FAILED"
    assert words in row["note"]


def report(folder, *arguments, **env):
    command = [sys.executable, "-m", "benchmarks.gpu_report", *arguments]
    env = environment(OUT=str(folder)) | env
    finished = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert finished.stdout == (folder / "gpu-report.txt").read_text(), finished.stderr
    return finished.returncode, saved(folder)


@emulates
def test_it_says_what_it_leaves_out_for_want_of_a_package(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(HIDE_THEM)
    # One row of each stage: the mlp's step, the Cast kernel, and tests of Cast and of saving.
    chosen = "--only", "steps", "suite", "kernels", "--match", r"^mlp|^Cast|every_dtype.*Cast|save"
    path = f"{tmp_path}:{environment()['PYTHONPATH']}"
    status, rows = report(tmp_path, "--emulated", *chosen, PYTHONPATH=path)
    assert status == 0, rows
    assert rows["no hypothesis"]["note"] == "leaves out the property tests"
    assert rows["software"]["figures"]["server"].startswith("bare")
    assert {name: x for name, x in outcomes(rows).items() if re.search("tests|Cast|mlp", name)} == {
        "mlp": "passed",
        "Cast": "passed",
        "tests/ops/test_every_op.py::test_examples_in_every_dtype[emulated-Cast]": "passed",
        "tests/ops/test_properties.py": "left out",
        "tests/ops/test_variables.py::test_save_and_load[emulated]": "left out",
    }


@emulates
def test_each_row_after_a_sticky_error_gets_a_new_process(tmp_path):
    (tmp_path / "fault").write_text("700")
    chosen = "--only", "core", "suite", "--match", "^fill grad|test_add.py::test_(int|float16)"
    status, rows = report(tmp_path, "--emulated", *chosen, EMULATOR_CONTROL=str(tmp_path))
    failed = [row for name, row in rows.items() if re.search("fill|tests", name)]
    assert status == 1
    assert len(failed) == 3
    assert all("cudaErrorIllegalAddress" in row["note"] for row in failed)


@emulates
def test_with_no_usable_card_it_says_why_and_stops(tmp_path):
    status, rows = report(tmp_path, "--emulated", EMULATOR_DRIVER="0")
    assert status == 1
    assert "no NVIDIA driver is installed" in rows["card"]["note"]
    assert {row["stage"] for row in rows.values()} == {"machine"}
