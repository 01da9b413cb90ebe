import contextlib
import os

import numpy as np
import pytest
import torch

from hepascope.errors import InputError
from hepascope.runtime.weights import load_tensors


@pytest.fixture
def saved(tmp_path):
    def save(content):
        torch.save(content, tmp_path / "old.tar", _use_new_zipfile_serialization=False)
        return tmp_path / "old.tar"

    return save


def test_tensors_of_every_layout_come_back(saved):
    whole = torch.randn(4, 6)
    views = {"whole": whole, "turned": whole.T, "part": whole[1:, ::2], "half": whole.half(), "none": torch.empty(0, 3)}
    state = {**torch.nn.BatchNorm2d(3).state_dict(), **views, "parameter": torch.nn.Parameter(whole)}
    loaded = load_tensors(saved({"desc": state, "epoch": 7}))
    assert loaded["epoch"] == 7
    torch.testing.assert_close(loaded["desc"], state, rtol=0, atol=0)


def test_code_is_never_run(saved, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    with pytest.raises(InputError, match="could run code"):
        load_tensors(saved({"weight": Trap()}))
    assert not (tmp_path / "sprung").exists()


def test_a_damaged_file_is_read_or_refused_and_one_cut_short_is_refused(saved):
    path, random = saved({"a": torch.eye(5)[1:], "b": torch.arange(4)}), np.random.default_rng(0)
    sound = path.read_bytes()
    for place in range(len(sound)):
        path.write_bytes(sound[:place] + random.bytes(1) + sound[place + 1 :])
        with contextlib.suppress(InputError):
            load_tensors(path)
    path.write_bytes(sound[:-1])
    with pytest.raises(InputError, match="damaged"):
        load_tensors(path)
