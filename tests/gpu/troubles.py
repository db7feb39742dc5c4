"""Stages that go wrong, for the tests of the GPU report."""

import os
import signal
import subprocess
import sys
import threading

from benchmarks.gpu_report.supervisor import SANITIZER_PREFIX


def _fine(result):
    result.figures["pid"] = os.getpid()


def _raises(result):
    result.figures["measured first"] = 1.5
    raise ValueError("a reason")


def _crashes(result):
    os.kill(os.getpid(), signal.SIGSEGV)


def _hangs(result):
    child = subprocess.Popen(["sleep", "600"])
    print(f"child {child.pid}", file=sys.stderr)
    threading.Event().wait()


def every_kind(recorder):
    recorder.run({"raises": _raises, "same": _fine, "crashes": _crashes, "after a crash": _fine})


def hang(recorder):
    recorder.run({"hangs": _hangs, "after a hang": _fine})


def many(recorder):
    recorder.run({f"row {number}": _crashes if number == 2 else _fine for number in range(7)})


def never_starts(recorder):
    raise RuntimeError("no way")


def race(recorder):
    recorder.run({"races": lambda result: print(f"..{SANITIZER_PREFIX} Race reported in sum")})
