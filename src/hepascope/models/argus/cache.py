"""Arrays that are slow to derive from a slide's windows, made once and shared by all models, members and folds."""

import os
import tempfile
import weakref
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hepascope.nuclei.stored import SlideWindows

MEMORY_BYTES = 2**30

Derivation = Callable[[SlideWindows], np.ndarray]


class _Scratch:
    """A temporary file without a name, so that even a killed run leaves no patient's data behind."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    def append(self, array: np.ndarray) -> _Spilled:
        offset = self.file.seek(0, os.SEEK_END)
        array.tofile(self.file)
        self.file.flush()
        return _Spilled(self, offset, array.dtype, array.shape)


@dataclass(frozen=True)
class _Spilled:
    scratch: _Scratch
    offset: int
    dtype: np.dtype
    shape: tuple[int, ...]

    def mapped(self) -> np.ndarray:
        return np.memmap(self.scratch.file, self.dtype, "r", self.offset, self.shape)


_arrays: weakref.WeakKeyDictionary[SlideWindows, dict[Derivation, np.ndarray | _Spilled]] = weakref.WeakKeyDictionary()


def derived(slide: SlideWindows, derive: Derivation) -> np.ndarray:
    """`derive(slide)`, kept for as long as `slide` is: in memory up to `MEMORY_BYTES` in all, and then on disk."""
    own = _arrays.setdefault(slide, {})
    if derive not in own:
        own[derive] = _kept(derive(slide))
    kept = own[derive]
    return kept.mapped() if isinstance(kept, _Spilled) else kept


def _kept(array: np.ndarray) -> np.ndarray | _Spilled:
    others = [each for own in _arrays.values() for each in own.values()]
    if array.nbytes + sum(each.nbytes for each in others if isinstance(each, np.ndarray)) <= MEMORY_BYTES:
        return array
    scratch = next((each.scratch for each in others if isinstance(each, _Spilled)), None) or _Scratch()
    return scratch.append(array)
