"""Simulated cohorts of tissue maps at real size and tile pools, with a known risk, for DuXplore's controls.

Maps are drawn directly. Pools are filled from two banks of rendered slides, one for the training patients and one for
the test patients, so no test tile was trained on. Only a patient's tumour tiles depend on the patient, through atypia.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from hepascope.demo.anatomy import grow_anatomy
from hepascope.demo.cells import place_nuclei
from hepascope.demo.fields import clouds, noise
from hepascope.demo.layout import Tissue, Traits, draw_layout
from hepascope.demo.render import HOSPITALS, render
from hepascope.models.cases import Case, Labelled
from hepascope.slides.stain import fit_stain, normalise_stain
from hepascope.tissue.classes import CLASSES
from hepascope.tissue.maps import TissueMap
from hepascope.tissue.pool import TilePool, encode_tile
from hepascope.tissue.stored import SlideTissue

# The log hazard ratio of each trait, per SD. STRUCTURE is for cohorts drawn with `equal_fractions=False`.
PLANTED = {
    "layout": {"inward_fibrosis": 0.9},
    "nuclei": {"atypia": 0.9},
    "both": {"inward_fibrosis": 0.9, "atypia": 0.9},
    "nothing": {},
}
STRUCTURE = {"necrosis": 0.7, "central_fibrosis": 0.6, "edge_fibrosis": -0.6}

TILE_UM, MPP = 112, 0.5
TRAITS = ("inward_fibrosis", "necrosis", "central_fibrosis", "edge_fibrosis", "inflammation", "steatosis", "atypia")


@dataclass(frozen=True, eq=False)
class Cohort:
    cases: list[Case]
    truth: pd.DataFrame  # by patient: each of TRAITS from 0 to 1, drawn independently, and `is_test`
    seed: int

    def risk(self, effects: Mapping[str, float]) -> np.ndarray:
        """The true log hazard ratios."""
        return np.sqrt(12) * (self.truth[list(effects)].to_numpy() - 0.5) @ np.array(list(effects.values()))

    def labelled(self, effects: Mapping[str, float]) -> Labelled:
        """The patients with outcomes that follow from these effects. About two thirds die in follow-up."""
        random, patients = np.random.default_rng([self.seed, 0]), len(self.cases)
        death = 32 * (random.exponential(size=patients) / np.log(2) / np.exp(self.risk(effects))) ** (1 / 1.3)
        last_seen = random.uniform(18, 90, patients)
        outcomes = {"time_months": np.minimum(death, last_seen), "event": death <= last_seen}
        return Labelled(self.cases, pd.DataFrame(outcomes, index=self.truth.index))

    def divided(self, effects: Mapping[str, float]) -> tuple[Labelled, Labelled]:
        """The training patients and the test patients, who share no tile."""
        patients, is_test = self.labelled(effects), self.truth["is_test"].to_numpy()
        return patients.where(~is_test), patients.where(is_test)


def simulate(
    folder: Path,
    seed: int,
    *,
    patients: int = 500,
    tested: int = 200,
    equal_fractions: bool = True,
    sides: tuple[int, int] = (100, 250),
    pool_tiles: int = 64,
    bank_slides: int = 12,
    bank_um: int = 800,
) -> Cohort:
    """Draw into `folder` whatever it lacks. Each set of arguments needs a folder of its own.

    With `equal_fractions`, `inward_fibrosis` moves fibrosis from the tumour's edge to its centre and changes no class's
    area, and the other two fibrosis traits are unused. Without, those two set the amounts and it is unused.
    """
    random = np.random.default_rng([seed, 1])
    truth = pd.DataFrame(
        {trait: (random.permutation(patients) + 0.5) / patients for trait in TRAITS},
        index=pd.Index([f"SIM-{number:04d}" for number in range(patients)], name="patient"),
    ).assign(is_test=np.arange(patients) < tested)
    banks: dict[bool, pd.DataFrame] = {}
    cases = []
    for number, traits in enumerate(truth.itertuples()):
        tissue = SlideTissue(folder / "maps" / f"{traits.Index}.h5", folder / "pools" / f"{traits.Index}.h5")
        if not tissue.pool_path.exists():
            if traits.is_test not in banks:
                banks[traits.is_test] = _bank(np.random.default_rng([seed, 2, traits.is_test]), bank_slides, bank_um)
            random = np.random.default_rng([seed, 3, number])
            draw = moved_fibrosis if equal_fractions else _free_fibrosis
            labels = draw(random, int(random.integers(*sides, endpoint=True)), traits)
            tissue_map = TissueMap(np.eye(len(CLASSES), dtype=np.float16)[labels], CLASSES, CLASSES, TILE_UM)
            tissue_map.save(tissue.map_path)
            _fill_pool(tissue.pool_path, tissue_map, banks[traits.is_test], traits.atypia, pool_tiles, random)
        cases.append(Case(tissue=(tissue,), slides=(traits.Index,)))
    return Cohort(cases, truth, seed)


def moved_fibrosis(random: np.random.Generator, side: int, traits: tuple) -> np.ndarray:
    """Class labels in which a share of the tumour turns to fibrosis: as septa in its centre, or as a capsule."""
    layout = draw_layout(random, side, Traits(traits.necrosis, 0, 0, traits.inflammation, traits.steatosis))
    labels = layout.classes.ravel()
    cells = round(random.uniform(0.15, 0.3) * np.count_nonzero(labels == Tissue.TUMOUR))
    central = round(traits.inward_fibrosis * cells)
    capsule = 0.012 * clouds(random, side, side / 3) - layout.nodule_depth
    septa = layout.nodule_depth.clip(max=0.15) - 0.09 * abs(noise(random, side, side / 3))
    for score, count in ((capsule, cells - central), (septa, central)):
        tumour = np.flatnonzero(labels == Tissue.TUMOUR)
        labels[tumour[np.argsort(-score.flat[tumour])[:count]]] = Tissue.FIBROSIS
    return labels.reshape(side, side)


def _free_fibrosis(random: np.random.Generator, side: int, traits: tuple) -> np.ndarray:
    capsule = 0.4 * traits.edge_fibrosis  # the demo's thickest would be 2 mm on a slide of this size
    planted = Traits(traits.necrosis, traits.central_fibrosis, capsule, traits.inflammation, traits.steatosis)
    return draw_layout(random, side, planted).classes


def _bank(random: np.random.Generator, slides: int, side_um: int) -> pd.DataFrame:
    """Overlapping normalised tiles of slides that span the range of atypia: `atypia`, class shares and `jpeg`."""
    tiles, tile_px = [], round(TILE_UM / MPP)
    for index, atypia in enumerate(np.linspace(0, 1, slides)):
        anatomy = grow_anatomy(random, draw_layout(random, side_um // 4, Traits(steatosis=0.7)), side_um, "HCC")
        hospital = HOSPITALS[index % len(HOSPITALS)]
        rgb, _ = render(random, anatomy, place_nuclei(random, anatomy, atypia), hospital, MPP)
        rgb = normalise_stain(rgb, fit_stain(rgb))
        for y_um, x_um in np.array(list(np.ndindex(*[(side_um - TILE_UM) // 40 + 1] * 2))) * 40:
            areas = np.bincount(anatomy.classes[y_um : y_um + TILE_UM, x_um : x_um + TILE_UM].ravel(), minlength=8)
            pixels = rgb[round(y_um / MPP) :, round(x_um / MPP) :][:tile_px, :tile_px]
            tiles.append((atypia, *areas / areas.sum(), encode_tile(np.ascontiguousarray(pixels))))
    return pd.DataFrame(tiles, columns=["atypia", *CLASSES, "jpeg"])


def _fill_pool(
    path: Path, tissue_map: TissueMap, bank: pd.DataFrame, atypia: float, size: int, random: np.random.Generator
) -> None:
    counts, cells, jpegs = tissue_map.counts, [], []
    for label in np.flatnonzero(counts):
        count = min(counts[label], max(size * counts[label] // counts.sum(), 2))
        cells += random.choice(np.flatnonzero(tissue_map.labels == label), count, replace=False).tolist()
        chances = bank[CLASSES[label]].to_numpy() ** 6  # tiles that the class all but fills
        if label == Tissue.TUMOUR:
            chances = chances * np.exp(-(((bank["atypia"].to_numpy() - atypia) / 0.12) ** 2))
        jpegs += bank["jpeg"].iloc[random.choice(len(bank), count, p=chances / chances.sum())].tolist()
    xy_um = np.column_stack(np.unravel_index(cells, tissue_map.labels.shape)[::-1]) * float(TILE_UM)
    TilePool(path, CLASSES, counts, tissue_map.labels.flat[cells], xy_um).save(jpegs, tile_mpp=MPP)
