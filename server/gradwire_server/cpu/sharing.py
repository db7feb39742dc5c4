"""Machine code that shares a kernel's slices within a Team.

An entry takes a pointer to its arguments, a start and a stop, and gives nonzero if it failed.
A launch is an entry with its arguments. In place of a team's address it may get minus that of a
Description, which it then fills in and runs nothing.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from llvmlite import binding, ir
from numba.core import cgutils

from gradwire_server.cpu import native
from gradwire_server.cpu.lanes import INT32, INT64, Lanes, call, where
from gradwire_server.cpu.native import Local, count, repeat
from gradwire_server.cpu.team import MOST_SHARES, SLICES_A_STEP, STEPS_A_ROUND, Share, Team

ENTRY = ir.FunctionType(INT64, [INT64] * 3)
_LEAD = "gradwire_lead"
# A replay returns to Python for a pause, after the round that passes this time.
_NANOSECONDS_A_TURN = 1_000_000
_CLOCK_MONOTONIC = 1
_MOST_WORDS = 1024


class Description(ctypes.Structure):
    _fields_ = (
        ("entry", ctypes.c_int64),
        ("size", ctypes.c_int64),
        ("words", ctypes.c_int64 * _MOST_WORDS),
    )


class Launch(NamedTuple):
    """A row of the table that a replay walks."""

    entry: int
    # Where its arguments start among the replay's words.
    first_word: int
    size: int
    step: int


class SharingCode(NamedTuple):
    code: native.MachineCode
    # Takes a team's address or 0, the workers, the addresses of the launches, of the words and of
    # each launch's nanoseconds, the launch to stop before, and the address of a cursor: a launch,
    # and where its next round starts. It gives nonzero if the launch at the cursor has failed.
    replay: Any


def lead(code: Any, entry: Any, arguments: list[Any], span: list[Any]) -> Any:
    """Emits a run of `entry` over a span: a team's address or 0, a start, a stop and a step."""
    packed = cgutils.alloca_once_value(code, cgutils.make_anonymous_struct(code, arguments))
    size = code.ptrtoint(code.gep(packed.type(None), [INT32(1)]), INT64)
    addresses = [code.ptrtoint(x, INT64) for x in (entry, packed)]
    return call(code, _LEAD, INT64, *addresses, size, *span)


def new_entry(module: Any, name: str, like: list[Any]) -> tuple[Any, Any, list[Any]]:
    """An entry, its builder, and its arguments, whose types are those of `like`, start and stop."""
    entry, code = native.new_function(module, name, ENTRY)
    entry.linkage = "internal"
    packed = ir.LiteralStructType([x.type for x in like]).as_pointer()
    arguments = code.load(code.inttoptr(entry.args[0], packed))
    return entry, code, [*cgutils.unpack_tuple(code, arguments, len(like)), *entry.args[1:]]


@cache
def prepare() -> SharingCode:
    """Must come before any kernel that leads is compiled or loaded."""
    module = ir.Module("sharing")
    leading, code = native.new_function(module, "lead", ir.FunctionType(INT64, [INT64] * 7))
    _emit_lead(leading, code)
    _emit_serve(*native.new_function(module, "serve", ir.FunctionType(ir.VoidType(), [INT64] * 4)))
    _emit_replay(leading, *native.new_function(module, "replay", leading.ftype))
    compiled = native.MachineCode(module)
    binding.add_symbol(_LEAD, compiled.address("lead"))
    Team.serve = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)(compiled.address("serve"))
    return SharingCode(
        compiled, ctypes.CFUNCTYPE(*[ctypes.c_int64] * 8)(compiled.address("replay"))
    )


class _Fields:
    """Every access is atomic, and all threads see them in one order."""

    def __init__(self, code: Any, address: Any, layout: type = Team) -> None:
        self._code, self._address, self._layout = code, Lanes(code, address), layout

    def share(self, number: Lanes) -> "_Fields":
        address = self._address + Team.shares.offset + number * ctypes.sizeof(Share)
        return _Fields(self._code, address.raw, Share)

    def prepare(self, **values: Any) -> None:
        """Quicker stores, which others are sure to see only after the next ordinary one."""
        for name, value in values.items():
            self._code.store_atomic(value, self._place(name), "monotonic", 8)

    def __getitem__(self, name: str) -> Lanes:
        return self._address.wrap(self._code.load_atomic(self._place(name), "seq_cst", 8))

    def __setitem__(self, name: str, value: Any) -> None:
        self._code.store_atomic(value, self._place(name), "seq_cst", 8)

    def update(self, name: str, operation: str, value: Any) -> Lanes:
        """Gives the value before."""
        place = self._place(name)
        return self._address.wrap(self._code.atomic_rmw(operation, place, value, "seq_cst"))

    def _place(self, name: str) -> Any:
        address = self._address + getattr(self._layout, name).offset
        return self._code.inttoptr(address.raw, INT64.as_pointer())


def _run(code: Any, entry: Any, *operands: Any) -> Any:
    return code.call(code.inttoptr(entry, ENTRY.as_pointer()), operands)


def _take_slices(code: Any, team: _Fields, seat: Lanes, may_go_on: Callable[[], Lanes]) -> None:
    """From the share at that seat, and then from what the others have left of theirs."""
    entry, arguments, step = team["entry"], team["arguments"], team["step"]
    members = team["members"].intrinsic("smin", MOST_SHARES)
    with count(seat, seat + members) as turn:
        share = team.share(turn % members)
        stop = share["stop"]
        with repeat(code, lambda: (share["next"] < stop) & may_go_on()):
            # Half of what is left: long slices suit the prefetcher, and short last ones keep
            # anyone from waiting.
            length = step * ((stop - share["next"]) / (2 * step)).intrinsic("smax", 1)
            start = share.update("next", "add", length.raw)
            with code.if_then((start < stop).raw):
                end = (start + length).intrinsic("smin", stop)
                failed = _run(code, entry.raw, arguments.raw, start.raw, end.raw)
                with code.if_then((start.wrap(failed) != 0).raw, likely=False):
                    team["failed"] = failed


def _give_way(code: Any) -> None:
    # Not a bare spin: the thread that is waited for may need this core.
    call(code, "sched_yield", INT32)


def _word(address: Lanes, index: Lanes | int) -> Any:
    return address.code.inttoptr((address + address.like(index) * 8).raw, INT64.as_pointer())


def _emit_describe(description: Lanes, entry: Any, arguments: Any, size: Lanes) -> None:
    code = size.code
    code.store(entry, _word(description, 0))
    code.store(size.raw, _word(description, 1))
    source = code.inttoptr(arguments, INT64.as_pointer())
    copied = size.intrinsic("smin", 8 * _MOST_WORDS)
    cgutils.raw_memcpy(code, _word(description, 2), source, copied.raw, 1)
    code.ret(INT64(0))


def _now(code: Any) -> Lanes:
    time = Lanes(code, code.ptrtoint(cgutils.alloca_once(code, INT64, 2), INT64))
    call(code, "clock_gettime", INT32, INT32(_CLOCK_MONOTONIC), _word(time, 0))
    seconds, nanoseconds = (time.wrap(code.load(_word(time, at))) for at in (0, 1))
    return seconds * 10**9 + nanoseconds


def _emit_replay(lead: Any, function: Any, code: Any) -> None:
    address, workers, table, words, times, end, cursor = (Lanes(code, x) for x in function.args)
    team, began = _Fields(code, address.raw), _now(code)
    index, start = (Local(cursor.wrap(code.load(_word(cursor, at)))) for at in (0, 1))
    clock, failed = Local(began), Local(began.like(0))

    def goes_on() -> Lanes:
        is_in_time = clock.get() - began < _NANOSECONDS_A_TURN
        return (index.get() < end) & (failed.get() == 0) & is_in_time

    with code.if_then((address != 0).raw):
        team["is_replaying"] = INT64(1)
    with repeat(code, goes_on):
        row = index.get() * len(Launch._fields)
        entry, first_word, size, step = (
            row.wrap(code.load(_word(table, row + at))) for at in range(len(Launch._fields))
        )
        members = ((size - start.get() + step - 1) / step).intrinsic("smin", workers)
        stop = (start.get() + STEPS_A_ROUND * members * step).intrinsic("smin", size)
        with code.if_then((members > 1).raw):
            team.prepare(members=members.raw)
        finer = (step + SLICES_A_STEP - 1) / SLICES_A_STEP
        span = where(members > 1, address, 0), start.get(), stop, finer
        operands = entry, words + 8 * first_word, row.like(0), *span
        failed.set(row.wrap(code.call(lead, [x.raw for x in operands])))
        now, time = _now(code), _word(times, index.get())
        code.store((now - clock.get() + now.wrap(code.load(time))).raw, time)
        clock.set(now)
        is_done = (stop == size) & (failed.get() == 0)
        index.set(where(is_done, index.get() + 1, index.get()))
        start.set(where(is_done, 0, stop))
    with code.if_then((address != 0).raw):
        team["is_replaying"] = INT64(0)
    for at, variable in enumerate((index, start)):
        code.store(variable.get().raw, _word(cursor, at))
    code.ret(failed.get().raw)


def _emit_lead(function: Any, code: Any) -> None:
    entry, arguments, size, address, start, stop, step = function.args
    with code.if_then((Lanes(code, address) < 0).raw, likely=False):
        _emit_describe(-Lanes(code, address), entry, arguments, Lanes(code, size))
    with code.if_then((Lanes(code, address) == 0).raw):
        code.ret(_run(code, entry, arguments, start, stop))
    team = _Fields(code, address)
    first, last, length = (Lanes(code, x) for x in (start, stop, step))
    members, steps = (
        team["members"].intrinsic("smin", MOST_SHARES),
        (last - first + length - 1) / length,
    )
    with count(first.like(0), members) as seat:
        begin, end = (first + steps * x / members * length for x in (seat, seat + 1))
        team.share(seat).prepare(next=begin.raw, stop=end.intrinsic("smin", last).raw)
    number = (team["launches"] + 1).raw
    team.prepare(entry=entry, arguments=arguments, step=step, failed=INT64(0), launches=number)
    team["open_launch"] = number
    _take_slices(code, team, first.like(0), lambda: first == first)
    team.prepare(offer=INT64(0))
    team["open_launch"] = INT64(0)
    with repeat(code, lambda: team["active"] != 0):
        _give_way(code)
    code.ret(team["failed"].raw)


def _emit_serve(function: Any, code: Any) -> None:
    address, recalls, patience, seat = (Lanes(code, x) for x in function.args)
    team, looks, finished = _Fields(code, address.raw), Local(patience), Local(seat.like(0))
    with repeat(code, lambda: (team["recalls"] == recalls) & (looks.get() > 0)):
        offered = team["open_launch"]
        with code.if_else(((offered != 0) & (offered != finished.get())).raw) as (working, idle):
            with working:
                team.update("active", "add", INT64(1))
                # Either the leader sees this helper and waits, or the helper sees it has closed.
                finished.set(team["open_launch"])
                with code.if_then((finished.get() != 0).raw):
                    _take_slices(code, team, seat, lambda: team["recalls"] == recalls)
                team.update("active", "sub", INT64(1))
                looks.set(patience)
            with idle:
                _give_way(code)
                stays = (team["is_replaying"] != 0) & (patience > 1)
                looks.set(where(stays, patience, looks.get() - 1))
    code.ret_void()
