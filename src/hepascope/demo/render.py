"""From anatomy and nuclei to a picture: maps of haematoxylin and eosin density, seen through Beer-Lambert's law."""

from dataclasses import dataclass

import cv2
import numpy as np
import pandas as pd

from hepascope.demo.anatomy import Anatomy, Part
from hepascope.demo.fields import Field, blur, borders, combed, grid, noise, resized, scatter


@dataclass(frozen=True)
class Stain:
    """One hospital's dyes, as the optical density that a unit of each adds to red, green and blue, and its glass."""

    haematoxylin: tuple[float, float, float]
    eosin: tuple[float, float, float]
    glass: tuple[int, int, int]


HOSPITALS = (
    Stain((0.66, 0.86, 0.38), (0.06, 0.86, 0.38), (246, 244, 246)),
    Stain((0.78, 0.92, 0.42), (0.12, 0.74, 0.26), (241, 241, 245)),
    Stain((0.58, 0.80, 0.36), (0.04, 0.80, 0.40), (247, 245, 242)),
)

# Haematoxylin and eosin density, then how strongly cell outlines, fibres and clumps vary it.
_LOOKS = {
    Part.GLASS: (0, 0, 0, 0, 0),
    Part.HEPATOCYTES: (0.16, 0.52, 1.3, 0, 0.15),
    Part.TRABECULAE: (0.27, 0.44, 1.3, 0, 0.15),
    Part.GLANDS: (0.3, 0.36, 1, 0, 0.14),
    Part.DUCTULES: (0.27, 0.36, 0.6, 0, 0.08),
    Part.COLLAGEN: (0.06, 0.38, 0, 0.6, 0.04),
    Part.LOOSE_STROMA: (0.09, 0.27, 0, 0.6, 0.1),
    Part.INFILTRATE: (0.17, 0.25, 0, 0.35, 0.35),
    Part.DEBRIS: (0.09, 0.6, -2.2, 0, 0.3),  # ghosts of cells, with cracks between them
    Part.SINUSOIDS: (0.02, 0.07, 0, 0, 0.8),
    Part.LUMEN: (0.015, 0.03, 0, 0, 0.4),
    Part.FAT: (0.003, 0.008, 0, 0, 0),
}
_OUTLINE_POINTS = 20
_SUBPIXEL_BITS = 4


def render(
    rng: np.random.Generator, anatomy: Anatomy, nuclei: pd.DataFrame, stain: Stain, mpp: float
) -> tuple[np.ndarray, Field]:
    """The uint8 RGB picture, and the int32 image in which nucleus i of the table has the value i + 1."""
    size = tuple(round(side_um / mpp) for side_um in anatomy.parts.shape)
    batch = rng.lognormal(0, 0.05, (2, 1))  # no two slides of one hospital are stained quite alike
    haematoxylin, eosin = (resized(blur(density, 0.5), size) for density in _cytoplasm(rng, anatomy, nuclei))
    labels = _nucleus_labels(rng, nuclei, size, mpp)

    granules = _granules(rng, size, mpp)
    shade = 1 + 0.15 * granules
    haematoxylin *= shade
    eosin *= shade
    _stain_nuclei(rng, haematoxylin, eosin, granules, labels, nuclei, mpp)

    haematoxylin, eosin = blur(haematoxylin, 0.55), blur(eosin, 0.55)  # the scanner's optics
    channels = []
    for by_haematoxylin, by_eosin, glass in zip(*batch * [stain.haematoxylin, stain.eosin], stain.glass, strict=True):
        log_light = cv2.addWeighted(haematoxylin, -by_haematoxylin, eosin, -by_eosin, np.log(glass))
        channels.append(cv2.convertScaleAbs(cv2.exp(log_light, log_light)))
    return cv2.merge(channels), labels


def _cytoplasm(rng: np.random.Generator, anatomy: Anatomy, nuclei: pd.DataFrame) -> tuple[Field, Field]:
    """Haematoxylin and eosin density of everything but the nuclei, at 1 µm."""
    size_um = anatomy.parts.shape
    looks = np.zeros((256, 5), dtype=np.float32)
    looks[list(_LOOKS)] = list(_LOOKS.values())
    haematoxylin, eosin, cellular, fibrous, clumped = (cv2.LUT(anatomy.parts, column.copy()) for column in looks.T)

    speckle = rng.standard_normal(size_um, dtype=np.float32)
    bundles = combed(speckle, anatomy.angle, (0.7, 1.4, 2.9, 6))
    fibres = np.tanh(2.4 * bundles - 1.2 * blur(bundles, 1.5) + 0.5)  # crisp fibres with clefts between them
    clumps = 2 * blur(speckle, 0.8) + 0.6 * noise(rng, size_um, 9)
    shade = 1 + cellular * _cell_bodies(rng, anatomy, nuclei) + fibrous * fibres + clumped * clumps.clip(max=1.2)
    shade = shade.clip(min=0.05) * (1 + 0.05 * noise(rng, size_um, 150))

    tint = 0.09 * noise(rng, size_um, 60)
    blood = _red_cells(rng, anatomy)
    return haematoxylin * shade * (1 + tint), np.maximum(eosin * shade * (1 - 0.5 * tint), blood)


def _cell_bodies(rng: np.random.Generator, anatomy: Anatomy, nuclei: pd.DataFrame) -> Field:
    """Shading about zero that gives each epithelial cell, living or dead, its own tone and an outline."""
    x, y = nuclei.loc[nuclei["type"].isin(["tumour", "epithelial"]), ["x_um", "y_um"]].to_numpy(np.intp).T
    away = np.ones_like(anatomy.parts)
    away[y, x] = 0
    ghost_x, ghost_y = scatter(rng, anatomy.made_of(Part.DEBRIS), 7, fill=0.7).T
    away[ghost_y, ghost_x] = 0
    _, cell = cv2.distanceTransformWithLabels(away, cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL)
    patchy = noise(rng, cell.shape, 7)
    x_um, y_um = grid(cell.shape)
    cell = cv2.remap(cell, x_um + patchy, y_um + patchy[::-1], cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
    tone = 0.1 * rng.standard_normal(int(cell.max()) + 1, dtype=np.float32)
    membranes = borders(cell) | (anatomy.wall_um == 1)
    return tone[cell.astype(np.intp)] + membranes * (0.26 + 0.2 * patchy[:, ::-1])


def _red_cells(rng: np.random.Generator, anatomy: Anatomy) -> Field:
    """Eosin density of the red cells in the sinusoids."""
    vessels = anatomy.made_of(Part.SINUSOIDS)
    blood = np.zeros(vessels.shape, dtype=np.float32)
    for centre in scatter(rng, vessels & (noise(rng, vessels.shape, 50) > 0.3), 5, fill=0.7).tolist():
        cv2.ellipse(blood, (centre, (5.2, rng.uniform(2.5, 5)), rng.uniform(0, 180)), rng.uniform(0.8, 1.4), cv2.FILLED)
    return blur(blood, 0.7) * vessels


def _granules(rng: np.random.Generator, size: tuple[int, ...], mpp: float) -> Field:
    """Organelles and chromatin, about a micron across. At this size a repeat every 200 µm cannot be seen."""
    patch = noise(rng, round(200 / mpp), 1.1 / mpp)
    return np.pad(patch, [(0, max(side - len(patch), 0)) for side in size], mode="wrap")[: size[0], : size[1]]


def _nucleus_labels(rng: np.random.Generator, nuclei: pd.DataFrame, size: tuple[int, ...], mpp: float) -> Field:
    x, y, radius, elongation, angle, irregularity = (
        nuclei[column].to_numpy()[:, None]
        for column in ("x_um", "y_um", "radius_um", "elongation", "angle", "irregularity")
    )
    around = np.linspace(0, 2 * np.pi, _OUTLINE_POINTS, endpoint=False)
    lobes = np.array([wave(count * around) for count in (2, 3, 4) for wave in (np.sin, np.cos)])
    reach = radius / mpp * (1 + irregularity * (0.7 * rng.standard_normal((len(nuclei), len(lobes))) @ lobes))
    long, short = (np.maximum(reach * elongation**power - 0.5, 0) for power in (0.5, -0.5))  # filling adds half a pixel
    outlines = (
        (x + 1j * y) / mpp - (0.5 + 0.5j) + (long * np.cos(around) + 1j * short * np.sin(around)) * np.exp(1j * angle)
    )
    points = np.rint(np.stack([outlines.real, outlines.imag], axis=-1) * 2**_SUBPIXEL_BITS).astype(np.int32)

    labels = np.zeros(size, dtype=np.int32)
    for label, outline in enumerate(points, start=1):
        cv2.fillConvexPoly(labels, outline, label, cv2.LINE_8, _SUBPIXEL_BITS)
    return labels


def _stain_nuclei(
    rng: np.random.Generator,
    haematoxylin: Field,
    eosin: Field,
    granules: Field,
    labels: Field,
    nuclei: pd.DataFrame,
    mpp: float,
) -> None:
    """Paint the nuclei into both density maps: speckled chromatin, a darker envelope and a nucleolus."""
    covered = labels > 0
    pixels = np.flatnonzero(covered)
    owner = labels.ravel()[pixels] - 1
    y, x = np.divmod(pixels, labels.shape[1])

    centres = (
        nuclei[["x_um", "y_um"]].to_numpy() + rng.normal(0, 0.2, (len(nuclei), 2)) * nuclei[["radius_um"]].to_numpy()
    )
    spot_x, spot_y = (centres / mpp - 0.5).T
    spot_px = 0.27 * nuclei["radius_um"].to_numpy() / mpp
    spot = np.exp(-((x - spot_x[owner]) ** 2 + (y - spot_y[owner]) ** 2) / spot_px[owner] ** 2)
    nucleolus = nuclei["nucleolus"].to_numpy()[owner]

    inner = cv2.GaussianBlur(covered * np.uint8(255), (0, 0), 0.8 / mpp).ravel()[pixels] / np.float32(255)
    chromatin = 1.55 - 0.75 * inner + 0.26 * granules.flat[pixels] + 1.6 * nucleolus * spot
    haematoxylin.flat[pixels] = nuclei["haematoxylin"].to_numpy()[owner] * chromatin
    eosin.flat[pixels] = 0.4 + 0.7 * nucleolus * spot
