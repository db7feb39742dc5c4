"""Imports point one way."""

import ast
import functools
import graphlib

import pytest

import gradwire
from harness.servers import ROOT

# Each may import only itself and those before it.
CLIENT = ["v1", "_shared", "_graph", "_numpy", "_connection", "_adapters", "_onnx"]
SERVER = ["device", "cpu", "cuda", "ops", "compiler", "scheduling", "state", "runtime", "codec"]
SERVER += ["storage", "monitoring", "rpc", "loadtest", "cli"]
SHARED = {"v1", "_shared"}


@functools.cache
def imports_of(path):
    nodes = ast.walk(ast.parse(path.read_text()))
    return [node for node in nodes if isinstance(node, (ast.Import, ast.ImportFrom))]


def imported(folder, package):
    """What the folder's modules take from the top level of a package, with the file of each."""
    for path in folder.rglob("*.py"):
        for node in imports_of(path):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for parts in ((prefix + alias.name).split(".") for alias in node.names):
                if parts[0] == package:
                    yield parts[1] if parts[1:] else None, path.name


def assert_only(folder, package, allowed):
    assert any(folder.rglob("*.py"))
    assert [found for found in imported(folder, package) if found[0] not in allowed] == []


@pytest.mark.parametrize("layer", CLIENT)
def test_the_client(layer):
    folder = ROOT / "client" / "gradwire"
    assert {path.parent.name for path in folder.glob("*/__init__.py")} == set(CLIENT)
    # These two public modules stand on _graph.
    public = ["nn", "optim"] if layer in ("_adapters", "_onnx") else []
    assert_only(folder / layer, "gradwire", CLIENT[: CLIENT.index(layer) + 1] + public)
    assert_only(folder, "gradwire_server", ())


@pytest.mark.parametrize("layer", SERVER)
def test_the_server(layer):
    folder = ROOT / "server" / "gradwire_server"
    assert {path.parent.name for path in folder.glob("*/__init__.py")} == set(SERVER)
    assert_only(folder / layer, "gradwire_server", SERVER[: SERVER.index(layer) + 1])
    # The commands are clients too: they read models, and start a server of their own.
    shared = SHARED | {"_connection", "_onnx"} if layer == "cli" else SHARED
    assert_only(folder / layer, "gradwire", {*shared, *gradwire.__all__, "__version__", None})
    if layer != "rpc":
        assert_only(folder / layer, "grpc", ())


@pytest.mark.parametrize(
    "package", ["client/gradwire/_graph", "client/gradwire/_numpy", "server/gradwire_server"]
)
def test_no_modules_import_each_other(package):
    root, imports = ROOT / package.partition("/")[0], {}
    for path in (ROOT / package).rglob("[!_]*.py"):
        name = ".".join(path.relative_to(root).with_suffix("").parts)
        nodes = [x for x in imports_of(path) if isinstance(x, ast.ImportFrom)]
        imports[name] = [x.module for x in nodes]
        imports[name] += [f"{x.module}.{alias.name}" for x in nodes for alias in x.names]
    assert set(imports) <= set(graphlib.TopologicalSorter(imports).static_order())


@pytest.mark.parametrize("folder", ["benchmarks", "harness"])
def test_only_tests_import_tests(folder):
    assert_only(ROOT / folder, "tests", ())
