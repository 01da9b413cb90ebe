"""Reading the HDF5 files that a study holds."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py

from hepascope.errors import SlideError


@contextmanager
def stored_hdf5(path: Path, what: str) -> Iterator[h5py.File]:
    """Whatever fails within the block is taken for damage to the file, which the message calls `what`."""
    try:
        with h5py.File(path, "r", locking=False) as file:
            yield file
    except OSError, KeyError, ValueError, TypeError, RuntimeError:
        raise SlideError(f"The {what} {path} is missing or damaged. Delete it and extract again.") from None
