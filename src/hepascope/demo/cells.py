"""The nuclei of a slide: where each kind lives, how crowded it is, and what it looks like."""

from dataclasses import dataclass

import cv2
import numpy as np
import pandas as pd

from hepascope.demo.anatomy import Anatomy, Part
from hepascope.demo.fields import Field, haze, noise, scatter


@dataclass(frozen=True)
class Kind:
    """The typical nucleus of one population. `radius_um` is that of a circle of equal area."""

    type: str
    radius_um: float
    size_spread: float  # SD of the log radius
    elongation: float
    irregularity: float
    haematoxylin: float
    nucleolus: float = 0.0


HEPATOCYTE = Kind("epithelial", 3.6, 0.12, 1.08, 0.015, 1.05, nucleolus=0.6)
CHOLANGIOCYTE = Kind("epithelial", 2.6, 0.08, 1.3, 0.02, 1.15)
LYMPHOCYTE = Kind("inflammatory", 2.5, 0.1, 1.12, 0.025, 1.9)
SPINDLE = Kind("stromal", 2.5, 0.16, 3.2, 0.04, 1.25)
PYKNOTIC = Kind("dead", 1.3, 0.3, 1.3, 0.09, 1.6)


def tumour_kind(atypia: float, glandular: bool) -> Kind:
    """Atypia makes nuclei larger, darker, less alike and less round."""
    return Kind(
        "tumour",
        radius_um=3.1 + 1.4 * atypia if glandular else 3.8 + 2 * atypia,
        size_spread=0.07 + 0.14 * atypia,
        elongation=1.45 if glandular else 1.1 + 0.2 * atypia,
        irregularity=0.015 + 0.045 * atypia,
        haematoxylin=0.9 + 0.5 * atypia,
        nucleolus=0.5 if glandular else 1.0,
    )


def place_nuclei(rng: np.random.Generator, anatomy: Anatomy, atypia: float) -> pd.DataFrame:
    """A row per nucleus: type, x_um, y_um, radius_um, elongation, angle, irregularity, haematoxylin, nucleolus."""
    made_of, wall_um = anatomy.made_of, anatomy.wall_um
    hcc, icc = tumour_kind(atypia, glandular=False), tumour_kind(atypia, glandular=True)
    stroma = made_of(Part.COLLAGEN, Part.LOOSE_STROMA)
    aggregates = haze(made_of(Part.INFILTRATE), 22)
    patchy = noise(rng, wall_um.shape, 45)
    host = ~made_of(Part.GLASS, Part.LUMEN, Part.FAT, Part.DEBRIS)
    populations = [  # kind, room, spacing in µm, fill
        (hcc, made_of(Part.TRABECULAE) & (wall_um > hcc.radius_um), 2 * hcc.radius_um + 4, 2.2),
        (icc, made_of(Part.GLANDS) & (abs(wall_um - icc.radius_um - 2.5) < 1.6), 1.9 * icc.radius_um, 12),
        (HEPATOCYTE, made_of(Part.HEPATOCYTES) & (wall_um > 4), 15, 3),
        (CHOLANGIOCYTE, made_of(Part.DUCTULES) & (abs(wall_um - 4) < 1.1), 5, 10),
        (LYMPHOCYTE, host & (aggregates + 0.1 * patchy > 0.5), 6, 2.4),
        (SPINDLE, made_of(Part.SINUSOIDS), 16, 0.7),
        (SPINDLE, made_of(Part.LOOSE_STROMA), 13, 0.6),
        (SPINDLE, made_of(Part.COLLAGEN), 14, 0.25),
        (LYMPHOCYTE, host & (aggregates + 0.04 * patchy > 0.12), 6, 0.22),
        (LYMPHOCYTE, stroma | made_of(Part.SINUSOIDS), 6, 0.012),
        (PYKNOTIC, made_of(Part.DEBRIS) & (patchy > 0.1), 5, 0.16),
    ]

    crowded = np.zeros(wall_um.shape, dtype=np.uint8)  # too near a nucleus for the centre of a small one
    tables = []
    for kind, room, spacing_um, fill in populations:
        centres = scatter(rng, room & (crowded == 0), spacing_um, fill)
        tables.append(_vary(rng, kind, centres, anatomy.angle))
        for centre, reach in zip(centres.tolist(), np.rint(tables[-1]["radius_um"] + 2.5).tolist(), strict=True):
            cv2.circle(crowded, centre, int(reach), 1, cv2.FILLED)
    return pd.DataFrame({column: np.concatenate([table[column] for table in tables]) for column in tables[0]})


def _vary(rng: np.random.Generator, kind: Kind, centres: np.ndarray, angle: Field) -> dict[str, np.ndarray]:
    count = len(centres)
    x, y = centres.T
    return {
        "type": np.full(count, kind.type),
        "x_um": x + rng.random(count),
        "y_um": y + rng.random(count),
        "radius_um": kind.radius_um * rng.lognormal(0, kind.size_spread, count),
        "elongation": 1 + (kind.elongation - 1) * rng.lognormal(0, 0.35, count),
        "angle": angle[y, x]
        + rng.normal(0, 0.5 / kind.elongation**2, count)
        + rng.normal(0, 2, count) * (kind.elongation < 1.35),
        "irregularity": np.full(count, kind.irregularity),
        "haematoxylin": kind.haematoxylin * rng.lognormal(0, 0.16, count),
        "nucleolus": kind.nucleolus * rng.random(count),
    }
