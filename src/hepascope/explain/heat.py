"""A value for each part of a slide, as the report and the viewer lay it over the tissue."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import h5py
import numpy as np

from hepascope.store.atomic import replacing
from hepascope.store.study import file_stem

Kind = Literal["occlusion", "attention", "risk-influence", "call-influence"]


@dataclass(frozen=True, eq=False)
class Heat:
    """Square cells of `cell_um`, the first with its top-left corner at `origin_um` (x, y) from the level-0 origin."""

    kind: Kind
    values: np.ndarray
    """(rows, columns), NaN where the model saw nothing.

    Occlusion is in units of risk, and positive where the tissue raises it. Attention is a rank from 0 to 1.
    Influence is the fall in risk, or in the log-odds of the called class, when a region's tiles are left out.
    """
    cell_um: float
    origin_um: tuple[float, float]
    fingerprint: str

    def save(self, folder: Path, slide: str) -> None:
        with replacing(heat_path(folder, self.kind, slide)) as scratch, h5py.File(scratch, "w") as file:
            file.create_dataset("values", data=self.values.astype(np.float32), compression="gzip")
            file.attrs.update(cell_um=self.cell_um, origin_um=self.origin_um, fingerprint=self.fingerprint)


def heat_path(folder: Path, kind: Kind, slide: str) -> Path:
    return folder / kind / f"{file_stem(slide)}.h5"


def load_heat(folder: Path, kind: Kind, slide: str) -> Heat | None:
    """None if there is none, or it is damaged."""
    try:
        with h5py.File(heat_path(folder, kind, slide), "r", locking=False) as file:
            x_um, y_um = file.attrs["origin_um"].tolist()
            return Heat(kind, file["values"][:], float(file.attrs["cell_um"]), (x_um, y_um), file.attrs["fingerprint"])
    except OSError, KeyError:
        return None


def is_current(folder: Path, kind: Kind, slide: str, fingerprint: str) -> bool:
    heat = load_heat(folder, kind, slide)
    return heat is not None and heat.fingerprint == fingerprint
