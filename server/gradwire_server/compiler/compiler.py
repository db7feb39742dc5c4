"""Takes a program as it was sent through the passes, to a plan for one call's shapes."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeAlias

from gradwire._shared.declarations.loops import LoopOp
from gradwire._shared.declarations.spec import Spec
from gradwire._shared.sized_cache import SizedCache
from gradwire_server.compiler.bodies import Body, with_own_results
from gradwire_server.compiler.listing import listing
from gradwire_server.compiler.passes.attention import find_attention
from gradwire_server.compiler.passes.batch_norms import spell_out_batch_norms
from gradwire_server.compiler.passes.channels_last import keep_channels_last
from gradwire_server.compiler.passes.convolutions import fold_into_convolutions
from gradwire_server.compiler.passes.dead_steps import drop_dead_steps
from gradwire_server.compiler.passes.frozen import hoist_frozen
from gradwire_server.compiler.passes.fuse import fuse
from gradwire_server.compiler.passes.isolate import isolate
from gradwire_server.compiler.passes.loop_checkpoints import checkpoint_loops
from gradwire_server.compiler.passes.loop_repeats import share_stacked_rows
from gradwire_server.compiler.passes.measuring import measure_early
from gradwire_server.compiler.passes.product_sums import fold_sums
from gradwire_server.compiler.passes.product_transposes import fold_transposes
from gradwire_server.compiler.passes.quantizers import restore_lone_quantizers, split_quantizers
from gradwire_server.compiler.passes.recompute import recompute
from gradwire_server.compiler.passes.repeats import share_repeats
from gradwire_server.compiler.passes.simplify import simplify
from gradwire_server.compiler.passes.slice_gradients import join_slice_gradients
from gradwire_server.compiler.passes.sparse_updates import merge_sparse_updates
from gradwire_server.compiler.passes.trim_loops import trim_loops
from gradwire_server.compiler.passes.whole_sums import split_whole_sums
from gradwire_server.compiler.plan import Plan, Signature, make_plan
from gradwire_server.compiler.program import Program
from gradwire_server.compiler.shapes import Assumptions, Shapes, Target

Pass: TypeAlias = Callable[[Program, Shapes], Program]

# These change no bit of any result.
_EXACT_PASSES: list[Pass] = [
    simplify,
    share_stacked_rows,
    drop_dead_steps,
    trim_loops,
    merge_sparse_updates,
]
# These may add in another order, and their kernels take time to compile. Dead steps go after each.
_FUSING_PASSES: list[Pass] = [
    # Patterns come first, since fusion would hide them.
    keep_channels_last,
    fold_into_convolutions,
    spell_out_batch_norms,
    find_attention,
    join_slice_gradients,
    fold_transposes,
    fold_sums,
    # Fusion comes last.
    split_quantizers,
    split_whole_sums,
    recompute,
    fuse,
    restore_lone_quantizers,
]
# In elements. Only shapes decide, so that a call's bits never depend on the calls before it.
_LEAST_FUSED_WORK = 1 << 20
# A fused kernel need not store a tensor, so memory would no longer bound a call's work. With one of
# this many times the memory limit, a program stays unfused and is refused for its memory.
_MOST_UNSTORED = 64
# What a launch costs a loop in each turn, in the same unit.
_LAUNCH_WORK = 64
_MOST_VERSIONS = 8
# About what a step, or a tensor that one names, takes in a plan or a version, with its launches.
_BYTES_PER_ITEM = 384


@dataclass(frozen=True)
class CompilerOptions:
    # "auto" fuses where a program is large enough to gain. "never" runs it step by step, as sent.
    optimize: Literal["auto", "always", "never"] = "auto"
    print_passes: bool = False


class _Version(NamedTuple):
    """What the passes made of a program, for all shapes that fit."""

    is_fused: bool
    assumptions: Assumptions
    program: Program


class _Known(NamedTuple):
    """A program after the passes that need no shapes, and its versions, the newest first."""

    program: Program
    versions: list[_Version]


class Compiler:
    def __init__(self, target: Target, cache_bytes: int, options: CompilerOptions) -> None:
        self._target = target
        self.options = options
        # A training loop sends the same program again and again, often with the same shapes.
        self._programs: SizedCache[_Known] = SizedCache(cache_bytes)
        self._plans: SizedCache[Plan] = SizedCache(cache_bytes)

    def known_plan(self, program: Program, signature: Signature, as_sent: bool) -> Plan | None:
        return self._plans.get((program.token, signature, as_sent))

    def plan(self, program: Program, signature: Signature, as_sent: bool) -> Plan:
        """`as_sent` keeps every step apart, as check_numerics needs."""
        plan = self._plan(program, signature, as_sent, None)
        if program.cached_bytes:
            self._plans.put((program.token, signature, as_sent), plan, _weight(plan.program))
        return plan

    def plan_body(self, body: Body, arguments: list[Spec], as_sent: bool, repeats: int) -> Plan:
        """For a body that runs so often in all, or 0 to have it unfused."""
        steps = body.outline(arguments).plan.steps
        work = repeats * sum([_LAUNCH_WORK + checked.work for checked in steps if checked])
        is_fused = work >= (1 if self.options.optimize == "always" else _LEAST_FUSED_WORK)
        program, signature = body.program, body.signature(arguments)
        if (plan := self._plans.get(key := (program.token, signature, as_sent, is_fused))) is None:
            plan = with_own_results(self._plan(program, signature, as_sent, is_fused), signature)
            self._plans.put(key, plan, _weight(plan.program))
        return plan

    def _plan(
        self, program: Program, signature: Signature, as_sent: bool, is_fused: bool | None
    ) -> Plan:
        if as_sent or len(program.steps) < 2:
            plan = make_plan(isolate(measure_early(trim_loops(program))), signature)
        else:
            plan = self._optimized(program, signature, is_fused)
        plan.compiler, plan.is_as_sent = self, as_sent
        return plan

    def _optimized(self, sent: Program, signature: Signature, is_fused: bool | None) -> Plan:
        known = self._programs.get(sent.token)
        known = known or _Known(measure_early(trim_loops(share_repeats(sent))), [])
        shapes = Shapes(known.program, signature, self._target)
        if is_fused is None:
            is_fused = self.options.optimize == "always" or shapes.work >= _LEAST_FUSED_WORK
        if is_fused and shapes.largest_bytes() > _MOST_UNSTORED * self._target.memory_limit:
            is_fused = False
        for version in known.versions:
            if version.is_fused == is_fused and shapes.fit(version.assumptions):
                return make_plan(version.program, signature, shapes.specs)
        self._print("as sent", sent, shapes)
        program = self._after_passes(known.program, shapes, is_fused)
        if sent.cached_bytes:
            versions = [_Version(is_fused, shapes.assumptions(), program), *known.versions]
            known = _Known(known.program, versions[:_MOST_VERSIONS])
            size = sent.cached_bytes + sum([_weight(x.program) for x in known.versions])
            self._programs.put(sent.token, known, size)
        return make_plan(program, signature, shapes.specs)

    def _after_passes(self, program: Program, shapes: Shapes, is_fused: bool) -> Program:
        self._print("after share_repeats", program, shapes)
        for run in _EXACT_PASSES + _FUSING_PASSES * is_fused + [checkpoint_loops, hoist_frozen]:
            before, program = program, run(program, shapes)
            if run in _FUSING_PASSES and program is not before:
                program = drop_dead_steps(program, shapes)
            self._print(f"after {run.__name__}", program, shapes)
        program = isolate(replace(program, slot_count=shapes.slot_count))
        self._print("after isolate", program, shapes)
        return program

    def _print(self, title: str, program: Program, shapes: Shapes) -> None:
        if self.options.print_passes:
            print(listing(title, program, shapes.specs), file=sys.stderr, flush=True)


def _weight(program: Program) -> int:
    items = [2 + len(x.input_slots) + len(x.outputs) + 2 * len(x.parts) for x in program.steps]
    items += [4 + len(program.argument_slots) + len(program.fetch)]
    bodies = [x.attrs.body.program for x in program.steps if isinstance(x.op, LoopOp)]
    return _BYTES_PER_ITEM * sum(items) + sum(map(_weight, bodies))
