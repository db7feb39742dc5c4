"""`save` and `load` beside the safetensors package, with bad files, and from the shell."""

import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.numpy import load_file, save, save_file

import gradwire
from gradwire import ops, optim
from gradwire.v1.state_pb2 import SaveVariablesRequest
from gradwire_server.cli.group import gradwire as command
from tests.servers import forget_everything

ARRAYS = {"a": np.float32([[1, 2, 3]]), "b": np.int64([4]), "c": np.float16(5)[...]}
ENDS = np.min, np.max


def values(client):
    return {name: x.numpy().tolist() for name, x in client.variables().items()}


def test_the_safetensors_package_reads_what_was_saved(owner, tmp_path):
    for name, array in ARRAYS.items():
        owner.variable(f"net/{name}", array, trainable=name == "a")
    owner.variable("other", 1.0)
    owner.save(path := tmp_path / "net.safetensors", "net/")
    found = load_file(path)
    assert len(found) == len(ARRAYS)
    for name, array in ARRAYS.items():
        np.testing.assert_array_equal(found[f"net/{name}"], array, strict=True)
    with safe_open(path, "numpy") as file:
        flags = json.loads(file.metadata()["trainable"])
    assert flags == {"net/a": True, "net/b": False, "net/c": False}


def test_a_save_during_training_is_one_view(owner, tmp_path):
    parts = [owner.variable(name, ops.fill([5_000_000], np.float32(0))) for name in "abc"]
    update, done = optim.SGD(1).minimize(sum(ops.sum(x, 0) for x in parts)), threading.Event()

    def train():
        while not done.is_set():
            owner.run(update)

    owner.run(update)
    with ThreadPoolExecutor(1) as thread:
        training, steps = thread.submit(train), set()
        try:
            for _ in range(4):
                owner.save(tmp_path / "view")
                (step,) = {end(x) for x in load_file(tmp_path / "view").values() for end in ENDS}
                steps.add(step)
        finally:
            done.set()
        training.result()
    assert len(steps) > 1


def test_no_update_waits_for_a_slow_download(owner, stub):
    v = owner.variable("v", ops.fill([10_000_000], np.float32(1)))
    download = stub.SaveVariables(SaveVariablesRequest())
    size = next(download).size
    owner.run(optim.SGD(1).minimize(v), timeout=20)
    data = b"".join(reply.chunk for reply in download)
    assert len(data) == size and data.endswith(np.ones(10_000_000, np.float32).tobytes())


def test_a_load_is_all_or_nothing(start, tmp_path):
    path = tmp_path / "weights"
    with start("--memory-limit=8MiB").client() as client:
        client.variable("a", np.float32([[0, 0, 0]]))
        client.variable("b", np.int64([0]))
        before, invalid = values(client), gradwire.InvalidArgumentError
        for data, error, words in (
            (save(ARRAYS)[:-1], invalid, "weights' is cut short"),
            (b"", invalid, "not a safetensors file"),
            (save(ARRAYS | {"b": np.int64([1, 2])}), invalid, r"'b' is int64\[1\], but .*\[2\]"),
            (save(ARRAYS | {"b": np.int32([1])}), invalid, r"'b' is int64\[1\], but .*int32"),
            (save(ARRAYS | {"d": np.int8([1])}), invalid, "'d' in .* is I8, expected one of F32"),
            (save(ARRAYS | {"d\n": np.ones(1)}), invalid, "expected printable text"),
            (save(ARRAYS, {"trainable": "yes"}), invalid, "the metadata trainable"),
            (save(ARRAYS | {"d": np.ones(1 << 20)}), gradwire.ResourceExhaustedError, "-limit"),
        ):
            path.write_bytes(data)
            with pytest.raises(error, match=words):
                client.load(path)
            assert values(client) == before
        with pytest.raises(FileNotFoundError, match="absent"):
            client.load(tmp_path / "absent")


def test_a_save_that_fails_leaves_the_old_file(owner, tmp_path):
    (path := tmp_path / "weights").write_text("precious")
    with pytest.raises(gradwire.NotFoundError, match="begins with 'typo'"):
        owner.save(path, "typo")
    owner.variable("v", 1.0)
    with pytest.raises(FileNotFoundError, match="absent/weights"):
        owner.save(tmp_path / "absent" / "weights")
    assert os.listdir(tmp_path) == ["weights"] and path.read_text() == "precious"


def test_a_damaged_file_is_refused_or_read_as_the_package_reads_it(owner, tmp_path):
    whole, path, outcomes = save(ARRAYS, {"trainable": '{"a":false}'}), tmp_path / "w", set()
    patches = st.sampled_from([b"0", b"9", b"-1", b"9" * 20, b'"', b"[" * 999, b"\xff"])

    @settings(max_examples=int(os.environ.get("FUZZ_REQUESTS", 1500)) // 5)
    @given(
        st.integers(0, len(whole)),
        st.sampled_from([0, 1, 1, 1, 999]),
        st.binary(max_size=1) | patches,
    )
    def damage(at, length, patch):
        path.write_bytes(whole[:at] + patch + whole[at + length :])
        try:
            owner.load(path)
        except gradwire.InvalidArgumentError:
            outcomes.add("refused")
            assert owner.variables() == {}
            return
        outcomes.add("read")
        found = {name: x.numpy().tobytes() for name, x in owner.variables().items()}
        assert found == {name: x.tobytes() for name, x in load_file(path).items()}
        forget_everything(owner)

    damage()
    assert outcomes == {"refused", "read"}


def test_the_commands(owner, server, tmp_path):
    def shell(*words):
        return CliRunner().invoke(command, [*map(str, words), "--address", server.address])

    assert shell("variables").output == "no variables\n"
    save_file(ARRAYS, tmp_path / "in.safetensors")
    assert shell("load-weights", tmp_path / "in.safetensors", "--prefix", "net/").exit_code == 0
    assert [line.split() for line in shell("variables").output.splitlines()] == [
        ["name", "dtype", "shape", "size", "trainable"],
        ["net/a", "float32", "[1,3]", "12", "bytes", "yes"],
        ["net/b", "int64", "[1]", "8", "bytes", "no"],
        ["net/c", "float16", "[]", "2", "bytes", "yes"],
        ["3", "variables,", "22", "bytes"],
    ]
    assert json.loads(shell("variables", "--prefix=net/b", "--json").output) == [
        {"name": "net/b", "dtype": "int64", "shape": [1], "bytes": 8, "trainable": False}
    ]
    assert shell("save", tmp_path / "out.safetensors", "--prefix=net/a").exit_code == 0
    assert load_file(tmp_path / "out.safetensors")["net/a"].tolist() == [[1, 2, 3]]
    for words, cause in (
        (("save", tmp_path / "absent" / "out"), "No such file"),
        (("save", tmp_path / "out", "--prefix=typo"), "no variable's name begins with 'typo'"),
        (("load-weights", __file__), "not a safetensors file"),
    ):
        result = shell(*words)
        assert result.exit_code == 1 and cause in result.output, result.output


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_load_leaves_only_the_optimizer_state_that_the_file_has(owner, tmp_path, dtype):
    w, other = (owner.variable(name, np.array([1, 2], dtype)) for name in ("w", "other"))
    step = owner.function(lambda x: optim.Adam(0.125).minimize((w + other) * x))
    owner.save(tmp_path / "fresh.safetensors", "w")
    step(np.array([1000, -5], dtype))
    owner.save(tmp_path / "trained.safetensors")
    trained = values(owner)
    owner.run(optim.Adagrad(1).minimize(w))
    owner.load(tmp_path / "trained.safetensors")
    assert values(owner) == trained

    owner.load(tmp_path / "fresh.safetensors")
    assert values(owner) == {k: x for k, x in trained.items() if k[0] != "w"} | {"w": [1, 2]}
    assert owner.info().group_bytes == sum(x.numpy().nbytes for x in owner.variables().values())
    step(np.ones(2, dtype))
    np.testing.assert_allclose(w.numpy(), [0.875, 1.875], 1e-6)


def test_a_tied_weight_loads_under_each_of_its_names(owner, tmp_path):
    metadata = {"head": "a", "format": "pt", "note": "no tensor", "b": "a"}
    save_file(ARRAYS | {"pt": ARRAYS["b"]}, path := tmp_path / "m.safetensors", metadata)
    owner.load(path, "m/")
    owner.run(optim.SGD(1).minimize(owner.variable("m/head")))
    assert values(owner) == {
        "m/a": [[1, 2, 3]],
        "m/head": [[0, 1, 2]],
        "m/b": [4],
        "m/pt": [4],
        "m/c": 5,
    }


@pytest.fixture
def index(tmp_path):
    """As in a hub's cache, where each file is a link."""
    (tmp_path / "snapshot").mkdir()
    # The index says which of two tensors of one name counts.
    shards = {"1": {"a": ARRAYS["a"], "b": ARRAYS["b"]}, "2": {"a": -ARRAYS["a"], "c": ARRAYS["c"]}}
    for name, arrays in shards.items():
        save_file(arrays, tmp_path / name)
        (tmp_path / "snapshot" / f"{name}.safetensors").symlink_to(tmp_path / name)
    return tmp_path / "snapshot" / "model.safetensors.index.JSON"


def test_a_sharded_checkpoint_loads_from_its_index(owner, index):
    files = {"a": "1.safetensors", "b": "1.safetensors", "c": "2.safetensors"}
    index.write_text(json.dumps({"weight_map": files}, indent=2), "utf-8-sig", newline="\r\n")
    owner.load(index)
    assert values(owner) == {name: x.tolist() for name, x in ARRAYS.items()}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("{", "is not JSON"),
        ("[" * 100_000, "is not JSON"),
        ('{"hidden_size": 8}', "has no weight_map"),
        ('{"weight_map": {}}', "holds no tensors"),
        ('{"weight_map": {"a": "1.safetensors", "c": "3.safetensors"}}', "puts 'c' in '3.safe"),
        ('{"weight_map": {"a": "../1"}}', "expected a file in its own folder"),
        ('{"weight_map": {"a": 1}}', "expected a file in its own folder"),
        (
            '{"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}}',
            "2.safetensors' lacks 'b'",
        ),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_index_loads_nothing(owner, index, text, words):
    index.write_text(text)
    with pytest.raises(gradwire.InvalidArgumentError, match=words):
        owner.load(index)
    assert owner.variables() == {}
