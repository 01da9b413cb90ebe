from pathlib import Path
from unittest.mock import Mock

import httpx2
import huggingface_hub.errors
import pytest
import torch

from hepascope.errors import InputError
from hepascope.runtime.weights import hub_file, load_tensors


class MakesAFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_checkpoint_cannot_run_code(tmp_path):
    torch.save({"features": MakesAFile(tmp_path / "ran")}, tmp_path / "bag.pt")
    with pytest.raises(InputError, match="could run code"):
        load_tensors(tmp_path / "bag.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["a.pt", "a.safetensors"])
@pytest.mark.parametrize("content", [b"", b"PK\x03\x04 cut short", b"<html>Sign in</html>"])
def test_a_damaged_checkpoint_is_named(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=name):
        load_tensors(tmp_path / name)


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (huggingface_hub.errors.GatedRepoError("403", response=Mock(headers={})), "is gated"),
        (huggingface_hub.errors.LocalEntryNotFoundError("offline"), "could not be downloaded"),
        (httpx2.ReadError("connection lost"), "could not be downloaded"),
    ],
)
def test_a_gated_or_unreachable_model_says_how_to_get_it(monkeypatch, error, cause):
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", Mock(side_effect=error))
    with pytest.raises(InputError, match=f"{cause}.*hf auth login.*--encoder-folder"):
        hub_file("someone/not-in-the-cache", "model.safetensors", "--encoder-folder DIR")


def test_a_timeout_of_years_is_cut_to_one_that_the_system_can_wait(monkeypatch):
    def download(*_):
        assert huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT * 1000 < 2**31  # polling counts milliseconds in 32 bits
        return "downloaded"

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert hub_file("someone/not-in-the-cache", "model.safetensors", "--encoder-folder DIR") == Path("downloaded")
