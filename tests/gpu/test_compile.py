"""The real compiler on the real sources. It needs no GPU."""

import os
import re
from concurrent.futures import ProcessPoolExecutor
from ctypes import c_int, c_longlong, c_size_t, c_void_p
from functools import cache
from itertools import repeat
from multiprocessing import get_context
from pathlib import Path

import pytest

cupy = pytest.importorskip("cupy")

from cuda import pathfinder  # noqa: E402

from gradwire._shared.declarations.drawing import Draw  # noqa: E402
from gradwire._shared.tensors import FLOAT32  # noqa: E402
from gradwire_server import ops  # noqa: E402
from gradwire_server.cuda import cublas, cusolver, launch, nvrtc  # noqa: E402
from gradwire_server.ops.elementwise.graph import Builder, Extent, Result  # noqa: E402
from tests.caching import remembered  # noqa: E402

ops.kernels_of("cuda")
UNITS = [(kernels, dtype) for kernels in launch.SOURCES for dtype in kernels.dtypes]
TARGETS = [target for target in nvrtc.every_target() if target.startswith("sm_")]
IS_WHOLE = "EVERY_CUDA_TARGET" in os.environ
if not IS_WHOLE:
    TARGETS = [TARGETS[0], "sm_90", TARGETS[-1]]


def compiled(source, target, options=()):
    """NVRTC runs again only if it, its options or the source have changed."""
    given = source, target, options
    key = repr([*given, nvrtc._compiler_build(), Path(nvrtc.__file__).read_text()]).encode()
    return remembered("nvrtc", key, lambda: nvrtc.compile_source(*given))


@pytest.fixture(scope="module")
def processes():
    # In other processes, a crash of the compiler is a failure and not the end of the run.
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        yield pool


@pytest.mark.parametrize("target", TARGETS)
def test_every_kernel_compiles_without_a_warning(processes, target):
    # Every dtype for the commonest card, and one for the others: nothing here depends on both.
    # In CI, the GPU report has compiled every dtype already.
    takes_all = IS_WHOLE and target == "sm_90"
    units = [unit for unit in UNITS if takes_all or unit[1] == unit[0].dtypes[0]]
    sources = [kernels.source(dtype) for kernels, dtype in units]
    targets, verbose = repeat(target), repeat(("--ptxas-options=-v",))
    results = processes.map(compiled, sources, targets, verbose)
    for (kernels, dtype), (binary, log) in zip(units, results, strict=True):
        assert binary.startswith(b"\x7fELF")
        assert "warning" not in log.lower(), f"{kernels.path} for {dtype}: {log}"
        if target in ("sm_80", "sm_90"):
            assert set(re.findall(r"(\d+) bytes spill", log)) == {"0"}, f"{kernels.path}: {log}"


def test_a_generated_kernel_with_every_reduction_compiles_without_a_warning():
    graph = next(iter(ops.compiler_ops()["Fused"].examples(Draw())))["graph"]
    kernels = ops.part("elementwise", "cuda")._new_kernel(graph).kernels
    binary, log = compiled(kernels.source(FLOAT32), "sm_90")
    assert binary.startswith(b"\x7fELF")
    assert "warning" not in log.lower()


def test_a_generated_module_goes_with_its_graph_unless_it_is_new():
    generated = ops.part("elementwise", "cuda")
    for number in range(3 * generated._MOST_UNUSED_KERNELS):
        builder = Builder()
        node = builder.formula(f"x + {number}", FLOAT32, x=builder.input(FLOAT32))
        generated._new_kernel(builder.finish([Result(node, Extent.FULL)]))
    assert len(generated._loaded) < 2 * generated._MOST_UNUSED_KERNELS


@pytest.mark.parametrize(
    "target", [pytest.param(x, marks=[pytest.mark.slow] * (x != "sm_90")) for x in TARGETS]
)
def test_an_attention_kernel_compiles_without_a_warning(processes, target):
    sources = []
    for op in ops.part("attention", "declarations").OPS:
        (example,) = op.examples(Draw())
        are_flags = tuple(x.tensor == len(example["values"]) for x in example["views"])
        kernels = ops.part("attention", "cuda").kernels_for(example["recipe"], are_flags, FLOAT32)
        sources.append(kernels.source(FLOAT32))
    verbose = repeat(("--ptxas-options=-v",))
    for binary, log in processes.map(nvrtc.compile_source, sources, repeat(target), verbose):
        assert binary.startswith(b"\x7fELF")
        assert "warning" not in log.lower(), log
        if target in ("sm_80", "sm_90"):
            assert set(re.findall(r"(\d+) bytes spill", log)) == {"0"}, log


@cache
def ptx_of(family, dtype):
    kernels = next(k for k in launch.SOURCES if k.path.parent.name == family)
    return compiled(kernels.source(dtype), "compute_90").binary.decode()


@pytest.mark.parametrize("dtype", ops.part("quantize", "cuda")._KERNELS.dtypes, ids=str)
@pytest.mark.parametrize(
    ("family", "kernel"), [("quantize", "quantize"), ("quantize", "mask"), ("add", "add_n")]
)
def test_elementwise_kernels_move_16_bytes_at_once(family, kernel, dtype):
    body = ptx_of(family, dtype).partition(f".entry {kernel}(")[2].partition(".entry")[0]
    for access in ("ld", "st"):
        assert re.search(rf"{access}(\.global)?(\.nc)?\.(v4\.[fub]32|v2\.[fub]64)", body)


def test_formulas_move_16_bytes_at_once():
    body = ptx_of("elementwise", FLOAT32).partition(".entry add_v2_each(")[2].partition(".entry")[0]
    for access in ("ld", "st"):
        assert re.search(rf"{access}(\.global)?(\.nc)?\.(v4\.[fub]32|v2\.[fub]64)", body)


@pytest.mark.parametrize(
    ("library", "file", "name"),
    [
        pytest.param(module.LIBRARY, file, name, id=name)
        for module, file in ((cublas, "cublas_api.h"), (cusolver, "cusolverDn.h"))
        for name in module.LIBRARY.signatures
    ],
)
def test_the_real_library_loads_and_declares_the_arguments_that_it_is_given(library, file, name):
    assert library.address_of(name)
    header = Path(pathfinder.find_nvidia_header_directory(library.title.lower()), file).read_text()
    declared = re.search(rf"API\s+{name}\(([^)]*)\)", header)[1].split(",")
    # All other types are `int` or enums.
    types = {
        r"\*|Handle_t|Stream_t": c_void_p,
        "long long": c_longlong,
        "size_t": c_size_t,
        "": c_int,
    }
    found = [next(x for words, x in types.items() if re.search(words, text)) for text in declared]
    assert tuple(found) == library.signatures[name]


def test_quantization_neither_fuses_nor_flushes():
    assert not re.search(r"fma\.|\.ftz|div\.(full|approx)", ptx_of("quantize", FLOAT32))


def test_no_kernel_uses_floating_point_atomics():
    for kernels in launch.SOURCES:
        if FLOAT32 in kernels.dtypes:
            ptx = ptx_of(kernels.path.parent.name, FLOAT32)
            assert not re.search(r"\b(atom|red)\.[\w.]*\.f(32|64)", ptx)


def test_a_card_newer_than_the_compiler_gets_ptx():
    known = cupy.cuda.nvrtc.getSupportedArchs()
    assert [nvrtc.target_for(n) for n in (90, 990)] == ["sm_90", f"compute_{max(known)}"]
    assert {nvrtc.target_for(n) for n in (*known, 990) if n >= 70} == set(nvrtc.every_target())
