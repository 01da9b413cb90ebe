"""One simulated H&E liver slide, written as a scanner would write it, with the truth about what it shows."""

from dataclasses import asdict, dataclass
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import tifffile

from hepascope.demo.anatomy import grow_anatomy
from hepascope.demo.cells import place_nuclei
from hepascope.demo.layout import Layout, Traits, draw_layout
from hepascope.demo.render import HOSPITALS, render
from hepascope.errors import InputError
from hepascope.slides.backend import SIMULATED_MARK
from hepascope.store.atomic import replacing

SUBTYPES = ("HCC", "ICC")
TYPICAL = Traits()

_VERSION = 1  # raise it when the same arguments draw another picture, so that old slides are drawn again
_SIDES_UM = (200, 4000)
_MPPS = (0.2, 2.0)
_LARGEST_SIDE_PX = 8192  # the whole picture is held in memory
_LAYOUT_CELL_UM = 4
_TILE_PX = 256


@dataclass(frozen=True, eq=False)
class SlideTruth:
    classes: np.ndarray  # values of layout.Tissue, a pixel per µm
    nuclei: pd.DataFrame  # a row per nucleus: type, x_um, y_um, radius_um and its looks
    nucleus_labels: np.ndarray  # in level-0 pixels; row i of `nuclei` has the value i + 1


def simulate_slide(
    path: Path | str,
    seed: int,
    *,
    subtype: str = "HCC",
    hospital: int = 0,
    side_um: int = 1000,
    core_um: int | None = None,
    mpp: float = 0.5,
    traits: Traits = TYPICAL,
) -> SlideTruth:
    """Write a tiled, pyramidal JPEG TIFF: a square, or with `core_um` a needle biopsy on a strip of that height.

    One seed gives the same tissue at any `mpp` and `hospital`.
    """
    text = description(
        seed, subtype=subtype, hospital=hospital, side_um=side_um, core_um=core_um, mpp=mpp, traits=traits
    )
    rng, size_um = np.random.default_rng(seed), (core_um or side_um, side_um)
    anatomy = grow_anatomy(rng, _layout(rng, size_um, traits), size_um, subtype)
    nuclei = place_nuclei(rng, anatomy, traits.atypia)
    rgb, labels = render(rng, anatomy, nuclei, HOSPITALS[hospital], mpp)
    _write_pyramid(Path(path), rgb, mpp, text)
    return SlideTruth(anatomy.classes, nuclei, labels)


def true_classes(seed: int, *, side_um: int, core_um: int | None, traits: Traits) -> np.ndarray:
    """The coarse map of layout.Tissue values that `simulate_slide` grows its tissue from."""
    return _layout(np.random.default_rng(seed), (core_um or side_um, side_um), traits).classes


def _layout(rng: np.random.Generator, size_um: tuple[int, int], traits: Traits) -> Layout:
    return draw_layout(rng, tuple(um // _LAYOUT_CELL_UM for um in size_um), traits)


def description(
    seed: int, *, subtype: str, hospital: int, side_um: int, core_um: int | None, mpp: float, traits: Traits
) -> str:
    """The ImageDescription of the slide with these arguments: equal texts mean equal slides."""
    if subtype not in SUBTYPES:
        raise InputError(f"Cannot simulate the subtype {subtype!r}; give HCC or ICC.")
    if hospital not in range(len(HOSPITALS)):
        raise InputError(f"There is no simulated hospital {hospital}; give 0 to {len(HOSPITALS) - 1}.")
    if (
        not (_SIDES_UM[0] <= (core_um or side_um) <= side_um <= _SIDES_UM[1] and _MPPS[0] <= mpp <= _MPPS[1])
        or side_um / mpp > _LARGEST_SIDE_PX
    ):
        raise InputError(
            f"Cannot simulate {side_um} × {core_um or side_um} µm at {mpp} µm/px; give the longer side first, "
            f"{_SIDES_UM[0]} to {_SIDES_UM[1]} µm at "
            f"{_MPPS[0]} to {_MPPS[1]} µm/px, and at most {_LARGEST_SIDE_PX} pixels a side."
        )
    settings = {"version": _VERSION, "seed": seed, "subtype": subtype, "hospital": hospital, "side_um": side_um}
    settings |= {"core_um": core_um} if core_um else {}
    return " | ".join(
        [
            SIMULATED_MARK,
            *(f"{name} {value}" for name, value in (settings | {"pixel_um": mpp} | asdict(traits)).items()),
        ]
    )


def _write_pyramid(path: Path, rgb: np.ndarray, mpp: float, text: str) -> None:
    levels = [rgb]
    while max(levels[-1].shape) > 2 * _TILE_PX or len(levels) < 2:
        levels.append(cv2.resize(levels[-1], None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA))
    with replacing(path) as scratch, tifffile.TiffWriter(scratch) as tiff:
        for level in levels:
            pixels_per_cm = 1e4 / mpp * level.shape[1] / rgb.shape[1]
            tiff.write(
                level,
                photometric="rgb",
                tile=(_TILE_PX, _TILE_PX),
                compression="jpeg",
                compressionargs={"level": 85},
                resolution=(pixels_per_cm, pixels_per_cm),
                resolutionunit="CENTIMETER",
                subfiletype=int(level is not rgb),
                description=text,
                metadata=None,
                maxworkers=1,
            )
