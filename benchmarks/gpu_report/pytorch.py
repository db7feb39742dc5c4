"""PyTorch as the report's peer: on the card, or on the CPU beside the emulated device."""

import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.gpu_report.protocol import Outcome, Result
from benchmarks.gpu_report.worker import Recorder
from benchmarks.timing import Contender

EXACT, TF32 = "PyTorch", "PyTorch, TF32"


def prepare(recorder: Recorder) -> str | None:
    """Its device, if it has one. TF32 is off from here on, so that its numbers can be compared."""
    if not importlib.util.find_spec("torch"):
        return None
    try:
        import torch
    except (ImportError, OSError) as error:
        recorder.record(Result("PyTorch", Outcome.FAILED, note=f"it does not load: {error}"))
        return None
    if recorder.order.emulated:
        torch.set_num_threads(1)
    elif not torch.cuda.is_available():
        recorder.record(Result("PyTorch", Outcome.LEFT_OUT, note="it cannot use the GPU"))
        return None
    # Lets cuDNN find its fastest algorithm for each shape.
    torch.backends.cudnn.benchmark = True
    _allow_tf32(False)
    return "cpu" if recorder.order.emulated else "cuda"


def with_tf32(contender: Contender) -> Contender:
    """Its products keep 10 bits of each factor, which moves a convolution by 3e-4."""
    return _tf32()(contender)


def profiled(contender: Contender, device: str) -> Contender:
    """Gives each call the mean time of its kernels and copies, whoever has launched them."""
    from torch import profiler

    def run(calls: int) -> list[float]:
        activity = getattr(profiler.ProfilerActivity, device.upper())
        with profiler.profile(activities=[activity]) as profile:
            times = contender(calls)
        if device == "cpu":
            return times
        events = [x for x in profile.events() if x.device_type.name == "CUDA"]
        return [sum([x.time_range.elapsed_us() for x in events]) / calls / 1e6] * calls

    return run


@contextmanager
def _tf32() -> Iterator[None]:
    _allow_tf32(True)
    try:
        yield
    finally:
        _allow_tf32(False)


def _allow_tf32(is_allowed: bool) -> None:
    import torch

    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = is_allowed


def ratios(times: dict[str, float]) -> dict[str, float]:
    """Of the peer's fastest form, without TF32 and with it."""
    forms = {name: time for name, time in times.items() if name.startswith(EXACT)}
    groups = {
        "PyTorch / gradwire": [time for name, time in forms.items() if not name.startswith(TF32)],
        "TF32 / gradwire": [time for name, time in forms.items() if name.startswith(TF32)],
    }
    return {label: min(found) / times["gradwire"] for label, found in groups.items() if found}
