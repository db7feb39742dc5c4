"""The training workloads on a GPU server over loopback TCP, beside PyTorch in this process.

Both take each batch from the host, and give the loss to it. A second server runs each step as it
was sent, which shows what fusion and graphs gain, and that they change no loss.
"""

import contextlib
import importlib.util
import itertools
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import gradwire
from benchmarks import architectures, pinn
from benchmarks.gpu_report import pytorch
from benchmarks.gpu_report.protocol import Result
from benchmarks.gpu_report.worker import Recorder, checking, end_with
from benchmarks.step_peers import Step
from benchmarks.timing import Contender, race, require_agreement, require_same_losses, timed
from harness import convnet, devices, models
from harness.servers import Server

Batch = tuple[Any, ...]

_AS_SENT = "as sent"
_FAILED_CAPTURE = "a capture failed"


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


def _recommender_of_one_shape(client: gradwire.Client, random: Any, is_small: bool) -> _Workload:
    """Its usual batches differ in their number of ids, so no graph serves two of them."""
    workload = _recommender(client, random, is_small)
    ids, bags, *_ = workload.batch()

    def batch() -> Batch:
        others, _, weights, labels = workload.batch()
        return np.resize(others, ids.shape), bags, np.resize(weights, ids.shape), labels

    return workload._replace(batch=batch)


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
    from harness import encoder

    batch = partial(encoder.batch, random, *((2, 4) if is_small else ()))
    contest = Contest(client, SMALL if is_small else MINILM, batch())
    return _Workload(
        contest.step,
        lambda device: {"": contest.step_in_pytorch(device)},
        batch,
        compare=lambda: require_agreement("the gradients", *contest.last_gradients()),
    )


def _pinn(client: gradwire.Client, random: Any, is_small: bool) -> _Workload:
    return _Workload(
        pinn.step(client),
        lambda device: {"": pinn.step_in_pytorch(device)},
        lambda: (pinn.batch(random)[0][: 4 if is_small else None],),
    )


def _architecture(name: str, client: gradwire.Client, random: Any, is_small: bool) -> _Workload:
    # It needs transformers.
    from benchmarks import architecture_peers as peers

    draw = architectures.ARCHITECTURES[name].batch
    return _Workload(
        architectures.step(client, name, peers.exported(name)),
        lambda device: {"": peers.step(name, device=device)},
        lambda: tuple([x[: 1 if is_small else None] for x in draw(random)]),
    )


def measure(recorder: Recorder) -> None:
    peer_device = pytorch.prepare(recorder)
    workloads = {"mlp": _mlp, "recommender, one shape": _recommender_of_one_shape}
    if not recorder.order.emulated:
        workloads["recommender"] = _recommender
    workloads["convnet"] = _convnet
    if peer_device and importlib.util.find_spec("onnx"):
        workloads["encoder"] = _encoder
    _compete(recorder, peer_device, workloads)


def measure_architectures(recorder: Recorder) -> None:
    peer_device = pytorch.prepare(recorder)
    workloads: dict[str, Callable[..., _Workload]] = {"pinn": _pinn}
    if peer_device and all(map(importlib.util.find_spec, ("onnx", "transformers"))):
        workloads |= {name: partial(_architecture, name) for name in architectures.ARCHITECTURES}
    _compete(recorder, peer_device, workloads)


def _compete(
    recorder: Recorder, peer_device: str | None, workloads: Mapping[str, Callable[..., _Workload]]
) -> None:
    order = recorder.order
    # The first call makes the optimizer's state, so the third is the first from a graph.
    compared, rounds, calls = (3, 1, 1) if order.emulated else (5, 5, 8)

    def contest(make: Callable[..., _Workload], result: Result) -> None:
        def served(*flags: str) -> tuple[Server, _Workload]:
            end_with(server := stack.enter_context(devices.start(order.device, *flags)))
            client = stack.enter_context(server.client(timeout=None))
            return server, make(client, np.random.default_rng(0), order.emulated)

        with contextlib.ExitStack() as stack:
            server, workload = served()
            batches = [workload.batch() for _ in range(compared + rounds * (1 + calls))]
            losses = [float(workload.step(*batch)) for batch in batches[:compared]]
            if not np.isfinite(losses).all():
                result.fail(f"the losses are {losses}")
            contenders = {"gradwire": _stepping(workload.step, batches[compared:])}
            if _FAILED_CAPTURE in server.log:
                result.fail(server.log[server.log.index(_FAILED_CAPTURE) :])
            try:
                if make is _mlp or not order.emulated:
                    plain = served("--optimize=never")[1].step
                    with checking(result):
                        theirs = [float(plain(*batch)) for batch in batches[:compared]]
                        require_same_losses(_AS_SENT, theirs, losses)
                    contenders[_AS_SENT] = _stepping(plain, batches[compared:])
                if peer_device:
                    contenders |= _peers(workload, peer_device, batches, losses, result)
            finally:
                # A peer that fails does not cost gradwire its figure.
                times = race(contenders, rounds, calls)
                result.figures |= times | pytorch.ratios(times)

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
