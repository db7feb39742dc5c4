"""`gradwire run` on files, and its verdict on a user's own results."""

import numpy as np
import pytest
import safetensors.numpy
from click.testing import CliRunner

from gradwire._shared.declarations import OPS
from gradwire_server.cli.group import gradwire as command
from tests import reference
from tests.reference import assert_same_bits, normal

X = normal((1, 2, 3, 5))
FILL_GRAD = "SparseFillEmptyRowsGrad reverse_index_map=[0] grad_values=[5.0,6]"


@pytest.fixture
def run(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)
    np.savez("two.npz", x=X, other=X[0])
    safetensors.numpy.save_file({"a:b/x": X, "other": X[0]}, "two.SafeTensors")
    return lambda line: CliRunner().invoke(
        command, ["run", "--address", server.address, *line.split()], catch_exceptions=False
    )


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("name", "load"),
    [
        ("y.npy", np.load),
        ("Y.NPY", np.load),
        ("y.Npz", lambda name: np.load(name)["sum"]),
        ("y.SAFETENSORS", lambda name: safetensors.numpy.load_file(name)["sum"]),
    ],
)
def test_a_file_holds_what_its_extension_says_and_can_be_read_again(run, name, load, dtype):
    np.save("in.npy", x := X.astype(dtype))
    for source, expected in (("in.npy", 2 * x), (name, 4 * x)):
        assert run(f"AddN inputs={source} inputs={source} --out {name}").exit_code == 0
        assert_same_bits(load(name).view(dtype), expected.astype(dtype))


@pytest.mark.parametrize("source", ["two.npz:x", "two.SafeTensors:a:b/x"])
@pytest.mark.parametrize("op", ["LRN", "LocalResponseNormalization"])
def test_one_array_of_a_file(run, op, source):
    assert run(f"{op} input={source} --out y.npy").exit_code == 0
    reference.assert_close(np.load("y.npy"), reference.lrn(X))


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("LRN input=x.npy --out y.csv", "expected a .npy, .npz or .safetensors file"),
        ("LRN input=x.npy --out y", "expected a .npy, .npz or .safetensors file"),
        (f"{FILL_GRAD} --out y.npy", "there are 2 (d_values, d_default_value)"),
        ("LRN input=x.csv", "expected a .npy, .npz or .safetensors file"),
        ("LRN input=images", "expected a .npy, .npz or .safetensors file"),
        ("LRN input=two.npz", "2 arrays, expected one or FILE:NAME ('x', 'other')"),
        ("LRN input=two.npz:z", "no array 'z', only 'x', 'other'"),
        ("LRN input=cut.safetensors", "cannot read cut.safetensors"),
        ("LRN input=cut.npz", "cannot read cut.npz"),
        ("LRN input=absent.safetensors", "No such file"),
        ("LRN input=x.npy --rtol 1", "need --expect"),
        ("LRN input=x.npy --expect x.npy --atol nan", "not a tolerance"),
        ("LRN input=x.npy --expect two.npz", "expected only arrays named output"),
        ("LRN input=x.npy --expect y.txt", "expected a .npy, .npz or .safetensors file"),
    ],
)
def test_a_wrong_file_is_named_and_nothing_is_written(run, tmp_path, line, words):
    for whole, cut in (("two.SafeTensors", "cut.safetensors"), ("two.npz", "cut.npz")):
        (tmp_path / cut).write_bytes((tmp_path / whole).read_bytes()[:-30])
    before, result = set(tmp_path.iterdir()), run(line)
    assert (result.exit_code > 0, set(tmp_path.iterdir())) == (True, before)
    assert words in result.output


def test_the_verdict_names_the_attrs_and_the_largest_error(run):
    mine = reference.lrn(X, depth_radius=2)
    np.save("mine.npy", mine)
    result = run("LRN input=x.npy depth_radius=2 --expect mine.npy")
    assert result.exit_code == 0
    assert (
        "attrs: depth_radius=2 bias=1.0 alpha=1.0 beta=0.5 data_format=NHWC\noutput matches"
        in result.output
    )

    mine[0, 1, 2, 3] += 0.25
    np.save("mine.npy", mine)
    for options, code in [("", 1), ("--atol 0.3", 0), ("--atol 0.2", 1), ("--rtol 1e-3", 1)]:
        result = run(f"LRN input=x.npy depth_radius=2 --expect mine.npy {options}")
        assert (result.exit_code, "largest error 0.25 at [0, 1, 2, 3]" in result.output) == (
            code,
            True,
        )


@pytest.mark.parametrize(
    ("value", "mine", "code"),
    [
        ("[NaN,Infinity,1]", [np.nan, np.inf, 1], 0),
        ("[NaN,1]", [0, 1], 1),
        ("[0.0,1]", [np.nan, 1], 1),
        ("[Infinity,1]", [3e38, 1], 1),
        ("[1.0,1]", [[1, 1]], 1),
        ("2.0", 2, 0),
        ("2.0", 3, 1),
        ("[]", [], 0),
        (f"[{2**60}]", [2**60 + 1], 1),
        (f"{2**60}", 2**60, 0),
    ],
)
def test_what_counts_as_a_match(run, value, mine, code):
    np.save("mine.npy", mine)
    assert run(f"AddN inputs={value} --expect mine.npy").exit_code == code


def test_outputs_are_compared_by_name(run):
    np.savez("mine.npz", d_default_value=6, d_values=[4])
    result = run(f"{FILL_GRAD} --expect mine.npz")
    assert (result.exit_code, "differs in d_values\n" in result.output) == (1, True)
    result = run(f"{FILL_GRAD} --expect mine.npz:d_default_value")
    assert (result.exit_code, "d_values was not compared" in result.output) == (0, True)


@pytest.mark.parametrize("op", OPS)
def test_help_describes_each_op(run, op):
    text = run(f"{op} --help").output
    assert all(f"{field.name}=" in text for field in (*OPS[op].inputs, *OPS[op].attrs))


def test_help_with_a_java_name_or_no_op(run):
    assert "gradwire run LRNGrad input_grads=" in run("LocalResponseNormalizationGrad -h").output
    assert "--expect FILE" in run("--help").output
