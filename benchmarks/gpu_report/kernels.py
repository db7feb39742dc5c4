"""Each kernel against its formula, and timed beside PyTorch's and a copy of as many bytes.

A figure is wall time from the launch until the stream is idle, with the inputs on the device. In
`on_device` it is only the time for which the device is busy, which leaves out Python and the waits.
"""

from collections.abc import Callable
from functools import partial

from benchmarks.gpu_report import pytorch
from benchmarks.gpu_report.protocol import Outcome, Result
from benchmarks.gpu_report.worker import Recorder, checking, use_device
from benchmarks.model_workloads import model_workloads
from benchmarks.timing import Contender, race, require_agreement, timed, timed_on_worker
from benchmarks.workloads import LARGE, OTHERS, TINY, Workload
from gradwire._shared.declarations import OPS
from gradwire._shared.tensors import BYTE, Array
from gradwire_server.runtime import selfcheck
from gradwire_server.runtime.devices import open_backend
from gradwire_server.runtime.engine import Engine
from gradwire_server.scheduling.limits import Limits

# At their usual size the tensors fit a large card's L2 cache, and a launch takes most of the time.
_SCALES, _EMULATED_SCALES = (1, 10), (1 / 256,)
_ELEMENTS, _EMULATED_ELEMENTS = 10 << 20, 1 << 12
# The most idle memory that gradwire keeps from PyTorch.
_POOL_BYTES = 4 << 30


def core(recorder: Recorder) -> None:
    # It shows what a launch and a wait cost.
    _run(recorder, {"tiny": partial(TINY["tiny"], 1)} | _core_workloads(recorder))


def on_device(recorder: Recorder) -> None:
    _run(recorder, _core_workloads(recorder), is_profiled=True)


def _core_workloads(recorder: Recorder) -> dict[str, Callable[[], Workload]]:
    scales = _EMULATED_SCALES if recorder.order.emulated else _SCALES
    return {f"{x}, {n:.2g}x": partial(make, n) for n in scales for x, make in LARGE.items()}


def others(recorder: Recorder) -> None:
    emulated = recorder.order.emulated
    scale = _EMULATED_SCALES[0] if emulated else _SCALES[-1]
    workloads = {f"{name}, {scale:.2g}x": partial(make, scale) for name, make in OTHERS.items()}
    _run(recorder, model_workloads(_EMULATED_ELEMENTS if emulated else _ELEMENTS) | workloads)


def _run(
    recorder: Recorder, workloads: dict[str, Callable[[], Workload]], *, is_profiled: bool = False
) -> None:
    use_device(recorder.order)
    # Before PyTorch, which may load another NVRTC than the one that filled the cache.
    engine = Engine(open_backend("cuda:0", _POOL_BYTES), Limits(workers=1))
    peer_device = pytorch.prepare(recorder)
    if is_profiled and not peer_device:
        recorder.record(Result("the stage", Outcome.LEFT_OUT, note="it needs PyTorch's profiler"))
        return
    rounds, calls = (1, 1) if recorder.order.emulated else (3, 7)

    def measure(make: Callable[[], Workload], result: Result) -> None:
        workload = make()
        kernel = workload.kernel(engine)
        outputs = kernel.results()
        # `core` has judged the same rows.
        if not is_profiled:
            _judge(workload, outputs, result)
        moved = workload.nbytes + sum(output.nbytes for output in outputs)
        contenders = {"gradwire": timed_on_worker(engine, kernel), "copy": _copy(engine, moved)}
        try:
            if peer_device:
                contenders |= _peers(workload, peer_device, outputs[0], result)
        finally:
            if is_profiled:
                contenders = {
                    name: pytorch.profiled(x, peer_device) for name, x in contenders.items()
                }
            # A peer that fails does not cost gradwire its figure.
            raced = race(contenders, rounds, calls, settles=not recorder.order.emulated)
            times = {name: 1e3 * ms for name, ms in raced.items()}
            result.figures |= times | pytorch.ratios(times)
            result.figures["GB/s"] = moved / times["gradwire"] / 1e3
            result.figures["% of copy"] = 100 * times["copy"] / times["gradwire"]

    rows = {name: partial(measure, make) for name, make in workloads.items()}
    recorder.run(rows, probe=engine.backend.synchronize)


def _judge(workload: Workload, outputs: list[Array], result: Result) -> None:
    op = OPS[workload.op]
    finding = selfcheck.judge(op, op.dtypes[0], workload.example, outputs)
    if not finding.passed:
        result.fail(f"off its formula by {finding.error:.2g}, past {finding.tolerance:.2g}")


def _copy(engine: Engine, moved: int) -> Contender:
    from cupy.cuda import runtime

    source, target = (engine.backend.empty((moved // 2,), BYTE) for _ in range(2))

    def copy() -> None:
        runtime.memcpyAsync(
            target.data.ptr, source.data.ptr, source.size, runtime.memcpyDeviceToDevice, 0
        )
        runtime.streamSynchronize(0)

    return timed(copy)


def _peers(workload: Workload, device: str, ours: Array, result: Result) -> dict[str, Contender]:
    import torch

    from benchmarks import torch_peer

    if (peer := torch_peer.equivalent(workload, device)) is None:
        return {}
    theirs = peer.call()
    assert theirs.device.type == device, f"PyTorch ran on {theirs.device}"
    with checking(result):
        # NumPy cannot take PyTorch's bfloat16.
        require_agreement("PyTorch", ours, theirs.float().cpu(), peer.may_differ)
    wait = torch.get_device_module(device).synchronize
    contenders = {pytorch.EXACT: timed(lambda: (peer.call(), wait()))}
    if "MatMul" in workload.op or "Conv" in workload.op:
        contenders[pytorch.TF32] = pytorch.with_tf32(contenders[pytorch.EXACT])
    return contenders
