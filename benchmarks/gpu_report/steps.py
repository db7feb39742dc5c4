"""The training workloads on a GPU server over loopback TCP, beside PyTorch in this process.

Both take each batch from the host, and give the loss to it.
"""

import importlib.util
import itertools
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import gradwire
from benchmarks.gpu_report import pytorch
from benchmarks.gpu_report.protocol import Result
from benchmarks.gpu_report.worker import Recorder, checking, end_with
from benchmarks.step_peers import Step
from benchmarks.timing import Contender, race, require_agreement, require_same_losses, timed
from tests import convnet, devices, models

Batch = tuple[Any, ...]


class _Workload(NamedTuple):
    step: Step
    # From PyTorch's device: its forms of the step, by what their names add.
    peers: Callable[[str], dict[str, Step]]
    batch: Callable[[], Batch]
    for_peer: Callable[[Batch], Batch] = tuple
    # Once both have seen the same batches, for a step whose later losses do not show its gradients.
    compare: Callable[[], None] = lambda: None


def _mlp(client: gradwire.Client, random: Any, is_small: bool) -> _Workload:
    arrays = models.layers((models.WIDTHS[0], 8, 8, 10) if is_small else models.WIDTHS, random)
    return _Workload(
        models.mlp_step(client, arrays),
        lambda device: {"": models.mlp_step_in_pytorch(arrays, device)},
        partial(models.mlp_batch, random, 4 if is_small else models.BATCH),
    )


def _recommender(client: gradwire.Client, random: Any, is_small: bool) -> _Workload:
    rows, size = (100, 4) if is_small else (models.ROWS, models.EXAMPLES)
    table, head = models.first_table(rows), models.layers(models.HEAD_WIDTHS, random)
    return _Workload(
        models.recommender_step(client, table, head),
        lambda device: {"": models.recommender_step_in_pytorch(client.run(table), head, device)},
        partial(models.recommender_batch, random, rows, size),
        models.with_offsets,
    )


def _convnet(client: gradwire.Client, random: Any, is_small: bool) -> _Workload:
    arrays = convnet.arrays(random, 2 if is_small else convnet.CHANNELS)
    return _Workload(
        convnet.step(client, arrays),
        lambda device: {
            "": convnet.step_in_pytorch(arrays, device),
            ", LRN by hand": convnet.step_in_pytorch(arrays, device, lrn_by_hand=True),
        },
        partial(convnet.batch, random, 1 if is_small else convnet.BATCH),
    )


def _encoder(client: gradwire.Client, random: Any, is_small: bool) -> _Workload:
    # These need onnx.
    from benchmarks.gpu_report.encoder import MINILM, SMALL, Contest
    from tests import encoder

    batch = partial(encoder.batch, random, *((2, 4) if is_small else ()))
    contest = Contest(client, SMALL if is_small else MINILM, batch())
    return _Workload(
        contest.step,
        lambda device: {"": contest.step_in_pytorch(device)},
        batch,
        compare=lambda: require_agreement("the gradients", *contest.last_gradients()),
    )


def measure(recorder: Recorder) -> None:
    order, peer_device = recorder.order, pytorch.prepare(recorder)
    compared, rounds, calls = (3, 1, 1) if order.emulated else (5, 5, 8)

    def contest(make: Callable[..., _Workload], result: Result) -> None:
        with devices.start(order.device) as server, server.client(timeout=None) as client:
            end_with(server)
            workload = make(client, np.random.default_rng(0), order.emulated)
            batches = [workload.batch() for _ in range(compared + rounds * (1 + calls))]
            losses = [float(workload.step(*batch)) for batch in batches[:compared]]
            if not np.isfinite(losses).all():
                result.fail(f"the losses are {losses}")
            contenders = {"gradwire": _stepping(workload.step, batches[compared:])}
            try:
                if peer_device:
                    contenders |= _peers(workload, peer_device, batches, losses, result)
            finally:
                # A peer that fails does not cost gradwire its figure.
                times = race(contenders, rounds, calls)
                result.figures |= times | pytorch.ratios(times)

    workloads = {"mlp": _mlp, "recommender": _recommender, "convnet": _convnet}
    if peer_device and importlib.util.find_spec("onnx"):
        workloads["encoder"] = _encoder
    recorder.run({name: partial(contest, make) for name, make in workloads.items()})


def _peers(
    workload: _Workload, device: str, batches: list[Batch], losses: list[float], result: Result
) -> dict[str, Contender]:
    own, contenders = list(map(workload.for_peer, batches)), {}
    compared, rest = own[: len(losses)], own[len(losses) :]
    for form, step in workload.peers(device).items():
        with checking(result):
            theirs = [float(step(*batch)) for batch in compared]
            require_same_losses(pytorch.EXACT + form, theirs, losses)
            workload.compare()
        contenders[pytorch.EXACT + form] = _stepping(step, rest)
        contenders[pytorch.TF32 + form] = pytorch.with_tf32(_stepping(step, rest))
    return contenders


def _stepping(step: Step, batches: list[Batch]) -> Contender:
    stream = itertools.cycle(batches)
    return timed(lambda: step(*next(stream)))
