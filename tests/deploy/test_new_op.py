"""The activation in docs/adding-an-op.md, added to a copy of the tree as that page says."""

import shutil
import subprocess
import textwrap

import pytest

from harness.servers import ROOT
from tests import docs


@pytest.mark.timeout(1800)
def test_one_entry_makes_an_activation_that_is_served_documented_and_tested(tmp_path):
    def run(*command):
        return subprocess.check_output(command, cwd=tree, text=True)

    environments = [f".venvs/{name}/ready" for name in ("test", "peers", "protos")]
    subprocess.run(["make", *environments], cwd=ROOT, check=True)
    tree = shutil.copytree(ROOT, tmp_path / "tree", ignore=shutil.ignore_patterns(".*", "build"))
    (tree / ".venvs").symlink_to(ROOT / ".venvs")
    (entry,) = docs.blocks(ROOT / "docs" / "adding-an-op.md", "py")
    assert len(entry.splitlines()) <= 25
    family = tree / "client" / "gradwire" / "_shared" / "declarations" / "activations.py"
    added = "OPS = [\n" + textwrap.indent(entry, "    ")
    family.write_text(family.read_text().replace("OPS = [\n", added))

    run("make", "protos")
    assert "## InvGrad\n" in (tree / "docs" / "op-reference.md").read_text()
    passed = run("make", "test", "conformance", "ARGS=-rp -k Inv")
    for name in ("Inv", "InvGrad"):
        for test in (
            f"test_examples_in_every_dtype[cpu-{name}]",
            f"test_examples_in_every_dtype[emulated-{name}]",
            f"conformance/test_every_op.py::test_values[{name}]",
            f"conformance/test_every_op.py::test_gradients[{name}]",
        ):
            assert test in passed
    python = "env", "PYTHONPATH=client:server", ".venvs/test/bin/python"
    checked = run(*python, "-m", "harness.emulator", "selfcheck", "--device=cuda:0", "--op=InvGrad")
    assert "All 4 kernels agree" in checked
    draw = "f = Fuzzer(random.Random(0)); print({f.call()[0] for _ in range(5000)})"
    fuzzed = run(*python, "-c", f"import random; from tests.wire.fuzzing import Fuzzer; {draw}")
    assert "'InvGrad'" in fuzzed
