"""A checkpoint is read by its tensors, and none of its code runs."""

import json
import os
import pickle
import subprocess
import sys

import pytest

from repro.record import tensor_files
from tests.support.tools import need_package


def read(*paths):
    program = [sys.executable, "-IS", tensor_files.__file__]
    done = subprocess.run(program, input=json.dumps(list(map(str, paths))), capture_output=True, text=True, check=True)
    return list(map(json.loads, done.stdout.splitlines()))


def writers():
    need_package("torch"), need_package("safetensors")
    import numpy as np
    import torch
    from safetensors.torch import save_file

    def of_a_module(path, array, noise):
        module = torch.nn.Linear(*array.shape, bias=False)
        module.weight.data, module.path = torch.tensor(array), noise
        torch.save(module, path)

    def pickled(protocol):
        return lambda path, array, noise: path.write_bytes(pickle.dumps({"w": array, "at": noise}, protocol))

    return {
        "a.pt": lambda path, array, noise: torch.save({"w": [torch.tensor(array).bfloat16()], "at": noise}, path),
        "module.pt": of_a_module,
        "a.safetensors": lambda path, array, noise: save_file({"w": torch.tensor(array)}, path, {"at": str(noise)}),
        "a.npy": lambda path, array, noise: np.save(path, array),
        "a.npz": lambda path, array, noise: np.savez_compressed(path, w=array, at=noise),
        **{f"a{protocol}.pkl": pickled(protocol) for protocol in (2, 4, 5)},
    }


@pytest.mark.cpu
@pytest.mark.parametrize("size", [2, 300])
def test_only_a_tensor_makes_a_difference_in_each_format(tmp_path, size):
    import numpy as np

    for name, write in writers().items():
        array = np.ones((size, size), "float32")
        changed = array.copy()
        changed[-1, -1] = 2
        paths = [tmp_path / f"{number}{name}" for number in range(4)]
        for path, values, noise in zip(paths, (array, array, changed, array), (0.1, 0.2, 0.1, 0.1), strict=True):
            write(path, values, noise)
        os.truncate(paths[3], paths[3].stat().st_size - 9)
        first, same, other, damaged = read(*paths)
        assert len(first["tensors"]) == 1 and first["tensors"] == same["tensors"] != other["tensors"], name
        assert list(damaged) == ["problem"], name


def test_no_code_of_a_pickle_runs(tmp_path):
    class Harmful:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (tmp_path / "a.pkl").write_bytes(pickle.dumps({"step": 3, "x": Harmful()}))
    (found,) = read(tmp_path / "a.pkl")
    assert list(found["integers"]) == ["step"] and not (tmp_path / "made").exists()


def test_a_pickle_that_nests_or_repeats_without_end_is_given_up(tmp_path):
    wide = [0.5]
    for _ in range(60):
        wide = [wide, wide]
    (tmp_path / "wide.pkl").write_bytes(pickle.dumps(wide))
    (tmp_path / "deep.pkl").write_bytes(b"\x80\x02" + b"]" * 5000 + b"a" * 4999 + b".")
    wide, deep = read(tmp_path / "wide.pkl", tmp_path / "deep.pkl")
    assert "digest" in wide and "nested" in deep["problem"]


def test_a_large_file_is_read_in_little_memory(tmp_path):
    size = 300 << 20
    with (tmp_path / "a.pkl").open("wb") as file:
        file.write(b"\x80\x04\x8e" + size.to_bytes(8, "little"))
        file.seek(size, os.SEEK_CUR), file.write(b".")
    measuring = "import runpy, sys; runpy.run_path(sys.argv[1], run_name='__main__'); "
    measuring += "print(open('/proc/self/status').read())"
    done = subprocess.run(
        [sys.executable, "-c", measuring, tensor_files.__file__],
        input=json.dumps([str(tmp_path / "a.pkl")]),
        capture_output=True,
        text=True,
    )
    assert '"digest"' in done.stdout and int(done.stdout.partition("VmHWM:")[2].split()[0]) < 60_000
