"""Finding pretrained weights, and loading them without running code."""

import hashlib
import os
import pickle
import zipfile
from pathlib import Path
from typing import Any

from hepascope.errors import InputError

# An HF_HUB_ETAG_TIMEOUT of years, set to mean "never", overflows the HTTP client's clock.
LONGEST_WAIT_S = 86_400


def hub_file(repository: str, filename: str, flag: str) -> Path:
    """A file from the Hugging Face cache, downloaded if need be. `flag` is how a user gives a local copy instead."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import constants, errors, hf_hub_download, try_to_load_from_cache

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, LONGEST_WAIT_S)
    offline_fix = f"copy the model's files from another machine and give them with {flag}"
    try:
        # The cache is asked first, so that a model already at hand causes no connection.
        cached = try_to_load_from_cache(repository, filename)
        return Path(cached if isinstance(cached, str) else hf_hub_download(repository, filename))
    except errors.GatedRepoError:
        raise InputError(
            f"{repository} is gated. Ask for access at https://huggingface.co/{repository}, then log in with "
            f"`hf auth login`; or {offline_fix}."
        ) from None
    except Exception as error:  # the HTTP client's own errors pass through the hub's library
        raise InputError(
            f"{filename} of {repository} could not be downloaded from Hugging Face ({type(error).__name__}). Check the "
            f"name and the connection; if the model is gated, log in with `hf auth login`; or {offline_fix}."
        ) from None


def load_tensors(path: Path) -> Any:
    """The tensors or arrays in a safetensors or PyTorch file, in whatever dictionaries they were saved."""
    import numpy as np
    import safetensors.torch
    import torch

    from hepascope.runtime.old_checkpoints import load_old_checkpoint

    rebuild_array = np.empty(0).__reduce__()[0]
    arrays: list[Any] = [
        rebuild_array,
        (rebuild_array, "numpy.core.multiarray._reconstruct"),  # its name in files written with NumPy 1
        np.ndarray,
        np.dtype,
        *(type(np.dtype(name)) for name in ("float16", "float32", "float64", "int32", "int64")),
    ]
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        if not zipfile.is_zipfile(path):
            return load_old_checkpoint(path)
        with torch.serialization.safe_globals(arrays):
            return torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except pickle.UnpicklingError:
        raise InputError(
            f"{path} is damaged or holds Python objects, which are never loaded because they could run code. "
            "Save plain tensors instead."
        ) from None
    except (OSError, EOFError, RuntimeError, KeyError, IndexError, safetensors.SafetensorError) as error:
        raise InputError(f"{path} cannot be read ({error}). Copy or download it again.") from None


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
