"""Names the card and the software, and compiles the kernels for it."""

import importlib.metadata
import importlib.util
import platform
import re

from benchmarks.gpu_report.protocol import Outcome, Result
from benchmarks.gpu_report.worker import Recorder, use_device
from gradwire_server.device.host import usable_cores

_VERSIONS = re.compile(r"cupy.*|nvidia-cuda-nvrtc.*|numpy|grpcio|protobuf|torch|onnx")
# What the report does without, if a package is missing.
OPTIONAL = {
    "torch": "every comparison with PyTorch, and the steps of exported models",
    "onnx": "the steps of exported models",
    "transformers": "the steps of vit, mobilenet, resnet and decoder",
    "hypothesis": "the property tests",
    "safetensors": "the test of saving and loading",
    "tqdm": "the test of saving and loading",
}


def describe(recorder: Recorder) -> None:
    use_device(recorder.order)
    recorder.run({"card": _card, "software": _software})
    for package, lost in OPTIONAL.items():
        if not importlib.util.find_spec(package):
            recorder.record(Result(f"no {package}", Outcome.LEFT_OUT, note=f"leaves out {lost}"))


def _card(result: Result) -> None:
    from gradwire_server.runtime.devices import open_backend

    result.figures["name"] = open_backend("cuda:0").description

    from cupy.cuda import runtime

    from gradwire_server.cuda import nvrtc

    driver, (free, total) = runtime.driverGetVersion(), runtime.memGetInfo()
    result.figures |= {
        "target": nvrtc.current_target(),
        "free memory": f"{free >> 20} of {total >> 20} MiB",
        "driver": f"for CUDA {driver // 1000}.{driver % 1000 // 10}",
        "host": f"{usable_cores()} cores",
    }


def _software(result: Result) -> None:
    from harness import devices

    installed = {x.name.lower(): x.version for x in importlib.metadata.distributions()}
    result.figures["Python"] = platform.python_version()
    result.figures |= {x: installed[x] for x in sorted(installed) if _VERSIONS.fullmatch(x)}
    missing = ", ".join(devices.missing_server_packages())
    result.figures["server"] = f"bare, for want of {missing}" if missing else "gradwire serve"


def compile_kernels(recorder: Recorder) -> None:
    use_device(recorder.order)

    def compile(result: Result) -> None:
        from gradwire_server.runtime.precompile import precompile

        counts = precompile([recorder.order.target])
        result.figures |= {"compiled": counts.compiled, "already cached": counts.already_cached}

    recorder.run({recorder.order.target: compile})
