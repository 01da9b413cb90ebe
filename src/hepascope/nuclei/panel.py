"""A panel of 244 measures per nucleus, modelled on CellProfiler. Their mean, median and deviation are DuXplore's 732.

The paper does not list its features. This panel has their number, and the families that the paper names.
It uses cp_measure's uncompiled code: a study measures a few hundred tiles, in less time than numba takes to compile.
"""

from functools import cache

import numpy as np
import pandas as pd
from cp_measure.core.measuregranularity import get_granularity
from cp_measure.core.measureobjectintensity import get_intensity
from cp_measure.core.measureobjectintensitydistribution import get_radial_distribution
from cp_measure.core.measureobjectsizeshape import get_feret, get_sizeshape, get_zernike
from cp_measure.core.measuretexture import get_texture
from cp_measure.multimask.measureobjectneighbors import measureobjectneighbors

from hepascope.nuclei.measure import FULL_SCALE_DENSITY, GREY_LEVELS, haematoxylin, stretched, texture_options

STATISTICS = ("Mean", "Median", "StDev")
TEXTURE_STEPS_PX = (1, 2, 3)
GRANULARITY_STEPS = 10
GRANULARITY_ZOOM = 0.5  # steps of 1 µm at 20x; at full size this family costs as much as all the others together
RINGS = 4

_SHAPES = (
    *("Area", "Perimeter", "FormFactor", "Eccentricity", "Solidity", "Extent", "EulerNumber", "Compactness"),
    *("MajorAxisLength", "MinorAxisLength", "Orientation", "MaximumRadius", "MeanRadius", "MedianRadius"),
)
_LENGTHS = ("Perimeter", "AxisLength", "Radius", "FeretDiameter", "MassDisplacement", "ClosestDistance")


@np.errstate(divide="ignore", invalid="ignore")
def nucleus_panel(rgb: np.ndarray, labels: np.ndarray, mpp: float) -> pd.DataFrame:
    """A row per label from 1 to N, and 244 columns. Lengths are in microns and intensities are optical densities.

    Texture and granularity are on the scale of the pixels: compare only tiles of one pixel size.
    A measure that a nucleus does not have, such as the distance to a neighbour when it is alone, is NaN.
    """
    if not labels.any():
        return pd.DataFrame(columns=panel_names(), dtype=float)
    stain = haematoxylin(rgb)
    sizes = get_sizeshape(labels, stain)
    shape = {name: sizes[name] for name in _SHAPES} | get_feret(labels, stain) | get_zernike(labels, stain)
    columns = {f"AreaShape_{name}": values for name, values in shape.items()}
    columns |= get_intensity(labels, stain)
    levels = stretched(stain, labels)
    for step_px in TEXTURE_STEPS_PX:
        texture = get_texture(labels, levels, **texture_options(step_px) | {"empty_pair_policy": "nan"})
        columns |= {f"Texture_{name}".removesuffix(f"_{GREY_LEVELS + 1}"): values for name, values in texture.items()}
    columns |= get_radial_distribution(labels, stain, bin_count=RINGS, include_bin_number=False)
    columns |= get_granularity(
        labels, stain, subsample_size=GRANULARITY_ZOOM, granular_spectrum_length=GRANULARITY_STEPS
    )
    columns |= measureobjectneighbors(labels, labels)
    places = ("Location_", "ObjectNumber")
    kept = {name: values for name, values in columns.items() if not any(word in name for word in places)}
    table = pd.DataFrame({name: values * _unit(name, mpp) for name, values in kept.items()}, dtype=float)
    return table.replace([np.inf, -np.inf], np.nan)


def tile_panel(nuclei: pd.DataFrame) -> pd.Series:
    """The 732 features of a tile, from the rows of `nucleus_panel` that count. They are NaN if there is none."""
    summaries = zip(STATISTICS, (nuclei.mean(), nuclei.median(), nuclei.std(ddof=0)), strict=True)
    return pd.concat([values.add_prefix(f"{statistic}_") for statistic, values in summaries])


@cache
def panel_names() -> pd.Index:
    """cp_measure names its results, so the names are read off one square."""
    labels = np.pad(np.ones((16, 16), np.int32), 16)
    return nucleus_panel(np.dstack(3 * [200 - 100 * labels]).astype(np.uint8), labels, 1).columns


def _unit(name: str, mpp: float) -> float:
    if "IntegratedIntensity" in name:
        return FULL_SCALE_DENSITY * (mpp if name.endswith("Edge") else mpp**2)
    if name == "AreaShape_Area":
        return mpp**2
    if any(word in name for word in _LENGTHS):
        return mpp
    return FULL_SCALE_DENSITY if name.startswith("Intensity_") else 1
