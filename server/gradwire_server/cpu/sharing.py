"""Machine code that shares a kernel's slices within a Team.

An entry takes a pointer to its arguments, a start and a stop, and gives nonzero if it failed.
"""

import ctypes
from functools import cache
from typing import Any

from llvmlite import binding, ir
from numba.core import cgutils

from gradwire_server.cpu import native
from gradwire_server.cpu.lanes import INT32, INT64, Lanes, call
from gradwire_server.cpu.native import Variable, repeat
from gradwire_server.cpu.team import Team

ENTRY = ir.FunctionType(INT64, [INT64] * 3)
_LEAD = "gradwire_lead"


def lead(code: Any, entry: Any, arguments: list[Any], span: list[Any]) -> Any:
    """Emits a run of `entry` over a span: a team's address or 0, a start, a stop and a step."""
    packed = cgutils.alloca_once_value(code, cgutils.make_anonymous_struct(code, arguments))
    return call(code, _LEAD, INT64, *(code.ptrtoint(x, INT64) for x in (entry, packed)), *span)


def new_entry(module: Any, name: str, like: list[Any]) -> tuple[Any, Any, list[Any]]:
    """An entry, its builder, and its arguments, whose types are those of `like`, start and stop."""
    entry, code = native.new_function(module, name, ENTRY)
    entry.linkage = "internal"
    packed = ir.LiteralStructType([x.type for x in like]).as_pointer()
    arguments = code.load(code.inttoptr(entry.args[0], packed))
    return entry, code, [*cgutils.unpack_tuple(code, arguments, len(like)), *entry.args[1:]]


@cache
def prepare() -> None:
    """Must come before any kernel that leads is compiled or loaded."""
    module = ir.Module("sharing")
    _emit_lead(*native.new_function(module, "lead", ir.FunctionType(INT64, [INT64] * 6)))
    _emit_serve(*native.new_function(module, "serve", ir.FunctionType(ir.VoidType(), [INT64] * 3)))
    leading, serving = native.load(module, "lead", "serve")
    binding.add_symbol(_LEAD, leading)
    Team.serve = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 3)(serving)


class _Fields:
    """Every access is atomic, and all threads see them in one order."""

    def __init__(self, code: Any, address: Any) -> None:
        self._code, self._address = code, Lanes(code, address)

    def __getitem__(self, name: str) -> Lanes:
        return self._address.wrap(self._code.load_atomic(self._place(name), "seq_cst", 8))

    def __setitem__(self, name: str, value: Any) -> None:
        self._code.store_atomic(value, self._place(name), "seq_cst", 8)

    def update(self, name: str, operation: str, value: Any) -> Lanes:
        """Gives the value before."""
        place = self._place(name)
        return self._address.wrap(self._code.atomic_rmw(operation, place, value, "seq_cst"))

    def _place(self, name: str) -> Any:
        address = self._address + getattr(Team, name).offset
        return self._code.inttoptr(address.raw, INT64.as_pointer())


def _run(code: Any, entry: Any, *operands: Any) -> Any:
    return code.call(code.inttoptr(entry, ENTRY.as_pointer()), operands)


def _take_slice(code: Any, team: _Fields) -> None:
    step, stop = team["step"], team["stop"]
    steps = code.sdiv((stop - team["next"]).raw, (step * team["parts"]).raw)
    length = step * step.wrap(steps).intrinsic("smax", step.wrap(INT64(1)))
    start = team.update("next", "add", length.raw)
    with code.if_then((start < stop).raw):
        end = (start + length).intrinsic("smin", stop)
        failed = _run(code, team["entry"].raw, team["arguments"].raw, start.raw, end.raw)
        team.update("failed", "or", failed)


def _give_way(code: Any) -> None:
    # Not a bare spin: the thread that is waited for may need this core.
    call(code, "sched_yield", INT32)


def _emit_lead(function: Any, code: Any) -> None:
    entry, arguments, address, start, stop, step = function.args
    with code.if_then((Lanes(code, address) == 0).raw):
        code.ret(_run(code, entry, arguments, start, stop))
    team = _Fields(code, address)
    team["entry"], team["arguments"], team["failed"] = entry, arguments, INT64(0)
    team["next"], team["stop"], team["step"] = start, stop, step
    team["is_open"] = INT64(1)
    with repeat(code, lambda: team["next"] < team["stop"]):
        _take_slice(code, team)
    team["is_open"], team["offer"] = INT64(0), INT64(0)
    with repeat(code, lambda: team["active"] != 0):
        _give_way(code)
    code.ret(team["failed"].raw)


def _emit_serve(function: Any, code: Any) -> None:
    address, recalls, patience = (Lanes(code, x) for x in function.args)
    team, looks = _Fields(code, address.raw), Variable(patience)
    with repeat(code, lambda: (team["recalls"] == recalls) & (looks.get() > 0)):
        has_work = (team["is_open"] != 0) & (team["next"] < team["stop"])
        with code.if_else(has_work.raw) as (working, idle):
            with working:
                team.update("active", "add", INT64(1))
                # Either the leader sees this helper and waits, or the helper sees it has closed.
                with code.if_then((team["is_open"] != 0).raw):
                    _take_slice(code, team)
                team.update("active", "sub", INT64(1))
                looks.set(patience)
            with idle:
                _give_way(code)
                looks.set(looks.get() - 1)
    code.ret_void()
