"""The rows of data files, and the order in which `gradwire train` takes them."""

import os
import subprocess
import sys
import zipfile

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

from gradwire import InvalidArgumentError
from gradwire._onnx.tuning import data_files
from gradwire._onnx.tuning.batches import shuffled_rows
from gradwire._onnx.tuning.data_files import DataFile
from harness.servers import environment

SAVERS = {
    "stored.npz": np.savez,
    "packed.NPZ": lambda path, **arrays: np.savez_compressed(path.open("wb", 0), **arrays),
    "data.safetensors": lambda path, **arrays: safetensors.numpy.save_file(arrays, path),
}
DTYPES = ["f2", "f4", "f8", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "?", ml_dtypes.bfloat16]


@pytest.mark.parametrize("name", SAVERS)
def test_rows_come_as_they_were_saved(name, tmp_path, monkeypatch):
    monkeypatch.setattr(data_files, "_BLOCK_BYTES", 50)
    monkeypatch.setattr(data_files, "_TRANSPOSED_BYTES", 100)
    random, arrays, is_numpys = np.random.default_rng(0), {}, "safetensors" not in name
    for number in range(60):
        shape = random.integers(1, 12), *random.integers(0, 5, random.integers(4))
        dtype = (DTYPES + [">f4", ">i8"] * is_numpys)[number % (len(DTYPES) + 2 * is_numpys)]
        order = "F" if is_numpys and number % 2 else "C"
        arrays[f"a/{number}"] = random.integers(0, 99, shape).astype(dtype, order=order)
    SAVERS[name](tmp_path / name, **arrays)
    with DataFile(tmp_path / name, tmp_path) as file:
        assert sorted(file.names) == sorted(arrays)
        for key, array in arrays.items():
            column, rows = file.column(key), random.integers(len(array), size=7)
            np.testing.assert_array_equal(column.take(rows), array[rows], strict=True)
            np.testing.assert_array_equal(np.concatenate([x for _, x in column.blocks()]), array)
        assert os.listdir(tmp_path) == [name]


@pytest.mark.parametrize("name", SAVERS)
def test_a_damaged_file_is_refused_or_read_right(name, tmp_path):
    path, random = tmp_path / name, np.random.default_rng(1)
    SAVERS[name](path, x=(array := random.random((20, 3))))
    whole, refused = path.read_bytes(), 0
    for trial in range(300):
        place, damaged = random.integers(len(whole)), bytearray(whole)
        damaged[place] ^= 1 << random.integers(8)
        # A safetensors file has no checksum.
        is_cut = trial % 4 == 0 or "safetensors" in name
        path.write_bytes(whole[:place] if is_cut else damaged)
        try:
            with DataFile(path) as file:
                for key in file.names:
                    assert (
                        np.concatenate([x for _, x in file.column(key).blocks()]) == array
                    ).all()
        except InvalidArgumentError as error:
            assert name in str(error)
            refused += 1
    assert refused > 200


def test_a_file_that_is_saved_again_meanwhile_is_refused(tmp_path):
    np.savez(path := tmp_path / "a.npz", x=np.zeros(9))
    os.utime(path, (0, 0))
    with DataFile(path) as file:
        column = file.column("x")
        np.savez(path, x=np.ones(9))
        with pytest.raises(InvalidArgumentError, match="was written to during the run"):
            column.take(np.arange(2))


def test_memory_stays_small_for_a_large_file(tmp_path):
    rows, header = 1 << 15, {"descr": "<f4", "fortran_order": False}
    with zipfile.ZipFile(tmp_path / "large.npz", "w") as archive, archive.open("x.npy", "w") as x:
        np.lib.format.write_array_header_1_0(x, header | {"shape": (rows, 1024)})
        x.writelines(bytes(rows) for _ in range(4096))
    script = f"""
import os, pathlib
from gradwire._onnx.tuning.batches import shuffled_rows
from gradwire._onnx.tuning.data_files import DataFile
from harness.servers import resident_bytes
before = resident_bytes(os.getpid())
with DataFile(pathlib.Path("large.npz")) as file:
    column = file.column("x")
    read = sum(x.nbytes for _, x in column.blocks())
    read += sum(column.take(x).nbytes for x in shuffled_rows({rows}, 32, 0, 0))
next(shuffled_rows(10**12, 32, 0, 0))
print(read >> 20, resident_bytes(os.getpid()) - before >> 20)
"""
    output = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment()
    )
    read, grown = map(int, output.split())
    assert read == 256 and grown < 24


@pytest.mark.parametrize("rows", [1, 2, 33, 1000, 2**20 + 7])
def test_an_epoch_has_every_row_once_in_an_order_of_its_own(rows):
    def order(seed, epoch):
        return np.concatenate(list(shuffled_rows(rows, max(8, rows // 9), seed, epoch)))

    first = order(0, 0)
    assert (np.sort(first) == np.arange(rows)).all() and (first == order(0, 0)).all()
    if rows >= 1000:
        for other in np.arange(rows), np.roll(first, 1), order(0, 1), order(1, 0):
            assert abs(np.corrcoef(first, other)[0, 1]) < 4 / rows**0.5
