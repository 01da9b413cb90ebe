"""What each tissue class is built of: plates, trabeculae, glands, fibres and vessels, on a grid of 1 µm pixels."""

from dataclasses import dataclass
from enum import IntEnum

import cv2
import numpy as np

from hepascope.demo.fields import (
    Field,
    Size,
    blur,
    borders,
    combed,
    depth,
    grid,
    haze,
    mean_side,
    noise,
    resized,
    ripples,
    scatter,
    shape_of,
    uphill,
)
from hepascope.demo.layout import Layout, Tissue


class Part(IntEnum):
    GLASS = 0
    HEPATOCYTES = 1
    TRABECULAE = 2
    GLANDS = 3
    DUCTULES = 4
    COLLAGEN = 5
    LOOSE_STROMA = 6
    INFILTRATE = 7
    DEBRIS = 8
    SINUSOIDS = 9
    LUMEN = 10
    FAT = 11


_GROUND = {
    Tissue.TUMOUR: Part.TRABECULAE,
    Tissue.EMPTY: Part.GLASS,
    Tissue.FIBROSIS: Part.COLLAGEN,
    Tissue.INFLAMMATION: Part.INFILTRATE,
    Tissue.NECROSIS: Part.DEBRIS,
    Tissue.NORMAL: Part.HEPATOCYTES,
    Tissue.REACTION: Part.LOOSE_STROMA,
    Tissue.STEATOSIS: Part.HEPATOCYTES,
}


@dataclass(frozen=True, eq=False)
class Anatomy:
    classes: Field  # uint8 values of Tissue
    parts: Field  # uint8 values of Part
    wall_um: Field  # how far inside its plate, trabecula or gland a pixel lies
    angle: Field  # the way nuclei and fibres point: across a gland's wall, along everything else

    def made_of(self, *parts: Part) -> Field:
        return _among(self.parts, *parts)


def grow_anatomy(rng: np.random.Generator, layout: Layout, size_um: Size, subtype: str) -> Anatomy:
    ragged = noise(rng, size_um, 14), noise(rng, size_um, 14)
    classes, other_subtype = (_enlarged(chart, ragged) for chart in (layout.classes, layout.other_subtype))
    parts = np.array([_GROUND[kind] for kind in Tissue], dtype=np.uint8)[classes]

    glandular = (classes == Tissue.TUMOUR.value) & (other_subtype != (subtype == "ICC"))
    parts[glandular] = Part.LOOSE_STROMA
    glands = _islands(ripples(rng, size_um, 50) + 0.1 * ragged[0], glandular, 0.1)
    ductules = _islands(ripples(rng, size_um, 26), classes == Tissue.REACTION.value, 0.55)
    gland_um = depth(glands | ductules)
    parts[glands], parts[ductules] = Part.GLANDS, Part.DUCTULES
    parts[gland_um > np.where(glands, np.float32(15), np.float32(8.5)) + ragged[1]] = Part.LUMEN

    liver = _among(parts, Part.HEPATOCYTES)
    cords = np.where(liver, _plates(rng, size_um), ripples(rng, size_um, 58)) + 0.1 * ragged[0]
    channel_um = depth(~borders(cords > 0))
    half_width_um = (
        np.where(liver, np.float32(1.9), np.float32(2.6)) * (1 + 0.75 * noise(rng, size_um, 36)) + 0.7 * ragged[1]
    )
    channels = blur(channel_um + 0.4 < half_width_um, 1.2) > 0.5  # closes the hairlines and rounds the ends
    parts[(liver | _among(parts, Part.TRABECULAE)) & channels] = Part.SINUSOIDS
    _add_fat(rng, parts, classes)

    near_gland = haze(glands | ductules, 7)
    waves = 40 * noise(rng, size_um, 260) + 2.2 * ragged[0]
    flow = mean_side(size_um) * resized(haze(layout.nodule_depth, 4), size_um) + waves + 90 * near_gland
    angle = uphill(np.where(_among(parts, Part.SINUSOIDS), cords, flow))
    angle[gland_um == 0] += np.pi / 2
    solid = _among(parts, Part.HEPATOCYTES, Part.TRABECULAE)
    return Anatomy(classes, parts, np.maximum(gland_um, depth(solid)), angle)


def _among(parts: Field, *chosen: Part) -> Field:
    return cv2.LUT(parts, np.isin(np.arange(256), chosen).view(np.uint8)).view(bool)


def _enlarged(chart: Field, ragged: tuple[Field, Field]) -> Field:
    """A map of the layout at 1 µm, its borders frayed so that the layout's cells do not show as steps."""
    axes = zip(grid(ragged[0].shape), ragged, chart.shape[::-1], ragged[0].shape[::-1], strict=True)
    x, y = ((axis + 1.6 * shift) * (cells / um) - 0.5 for axis, shift, cells, um in axes)
    return cv2.remap(chart.view(np.uint8), x, y, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)


def _islands(height: Field, region: Field, sea_level: float) -> Field:
    """Where `height` rises above `sea_level`. It sinks towards the region's border, so that no island is cut open."""
    return region & (height - 3 * (1 - haze(region, 8)) ** 2 > sea_level)


def _plates(rng: np.random.Generator, size_um: Size) -> Field:
    """A field whose sign forms liver plates one cell wide, which run towards the centres of lobules."""
    coarse = tuple(side // 4 for side in shape_of(size_um))
    return resized(combed(ripples(rng, coarse, 6.5), uphill(noise(rng, coarse, 130)), (1.5, 3, 4)), size_um)


def _add_fat(rng: np.random.Generator, parts: Field, classes: Field) -> None:
    fatty = classes == Tissue.STEATOSIS.value
    droplets = np.zeros_like(parts)
    for spacing_um, radii_um in ((36, (9, 17)), (17, (3, 8))):
        room = fatty & (depth(droplets == 0) > radii_um[1] * 0.8)
        for centre in scatter(rng, room, spacing_um, fill=1.2).tolist():
            axes = rng.uniform(*radii_um) * rng.uniform(1.85, 2.15, 2)
            cv2.ellipse(droplets, (centre, axes.tolist(), rng.uniform(0, 180)), 1, cv2.FILLED)
    parts[droplets.view(bool) & _among(parts, Part.HEPATOCYTES, Part.SINUSOIDS)] = Part.FAT
