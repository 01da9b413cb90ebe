"""A simulated cohort: slides from three hospitals, and outcomes that follow from what the slides show."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tifffile
from scipy.special import ndtri

from hepascope.demo.layout import Traits
from hepascope.demo.render import HOSPITALS
from hepascope.demo.slide import description, simulate_slide
from hepascope.errors import InputError
from hepascope.runtime.cores import cpu_count
from hepascope.slides.backend import SIMULATED_MARK
from hepascope.store.atomic import write_text

# The log hazard ratio of each trait, per SD.
EFFECTS = {"necrosis": 0.9, "atypia": 0.8, "central_fibrosis": 0.55, "inflammation": -0.7, "edge_fibrosis": -0.55}

_SECOND_SLIDE_SHARE = 0.06
_MEDIAN_SURVIVAL_MONTHS = 32  # at average risk
_WEIBULL_SHAPE = 1.3
_FOLLOW_UP_MONTHS = (18, 90)
_MOST_WORKERS = 8


@dataclass(frozen=True)
class Design:
    """What kind of cohort is drawn."""

    icc_share: float = 0.3
    mixed_share: float = 0.25  # of patients whose tumour grows in part like the other subtype
    trait_correlation: float = 0.0  # how far the traits that shorten survival go together, and against the others
    core_um: int | None = None  # needle biopsies on strips of this height, in place of squares


PLAIN = Design()


@dataclass(frozen=True, eq=False)
class SimulatedCohort:
    slides: Path  # the folder
    clinical: Path  # a CSV with a row per slide: patient, slide, time_months, event, label, site
    truth: pd.DataFrame  # as `draw_patients` gives it
    drawn_with: dict[Path, dict[str, Any]]  # each slide's arguments to `simulate_slide`


def simulate_cohort(
    folder: Path | str,
    *,
    patients: int = 100,
    seed: int = 0,
    side_um: int = 1000,
    design: Design = PLAIN,
    on_slide: Callable[[], object] | None = None,
) -> SimulatedCohort:
    """Fill `folder` with `simulated-slides/` and `simulated-clinical.csv`, drawing only the slides it lacks.

    `on_slide` is called in the caller's thread once for each slide, drawn or found: `slide_count(patients)` times.
    """
    truth = draw_patients(patients, seed, design)
    table = truth.loc[truth.index.repeat(truth["slides"])]
    table = table.assign(slide=table["patient"] + table.groupby("patient").cumcount().map({0: "-A", 1: "-B"}))
    slides = Path(folder) / "simulated-slides"

    seeds = np.random.SeedSequence(seed).generate_state(len(table)).tolist()
    wanted = {
        slides / f"{row['slide']}.tiff": {
            "seed": slide_seed,
            "subtype": row["label"],
            "hospital": row["hospital"],
            "side_um": side_um,
            "core_um": design.core_um,
            "mpp": 0.5,
            "traits": Traits(**{trait.name: row[trait.name] for trait in fields(Traits)}),
        }
        for row, slide_seed in zip(table.to_dict("records"), seeds, strict=True)
    }
    cohort = SimulatedCohort(slides, Path(folder) / "simulated-clinical.csv", truth, wanted)
    _clear_outdated(slides, {path: description(**arguments) for path, arguments in wanted.items()})
    cohort.clinical.unlink(missing_ok=True)  # an interrupted run must not leave old outcomes beside new slides
    _draw_missing(wanted, on_slide)
    columns = ["patient", "slide", "time_months", "event", "label", "site"]
    write_text(cohort.clinical, table[columns].to_csv(index=False, lineterminator="\n"))
    return cohort


def slide_count(patients: int) -> int:
    return patients + round(_SECOND_SLIDE_SHARE * patients)


def draw_patients(patients: int, seed: int, design: Design = PLAIN) -> pd.DataFrame:
    """A row per patient: patient, label, hospital, site, slides, each trait, risk, time_months and event.

    `risk` is the true log hazard ratio. Traits, subtype and hospital say nothing about one another.
    """
    if patients < 1 or seed < 0:
        raise InputError(f"Cannot simulate {patients} patients with seed {seed}; give 1 or more, and a seed from 0 up.")
    rng = np.random.default_rng(seed)

    def spread() -> np.ndarray:
        """Evenly spaced values between 0 and 1 in random order, so that even a small cohort has the stated shares."""
        return (rng.permutation(patients) + 0.5) / patients

    subtype_rank = rng.permutation(patients)
    hospital = subtype_rank % len(HOSPITALS)  # each hospital gets its share of either subtype
    truth = pd.DataFrame(
        {
            "patient": [f"SIM-{number:03d}" for number in range(1, patients + 1)],
            "label": np.where(subtype_rank < round(design.icc_share * patients), "ICC", "HCC"),
            "hospital": hospital,
            "site": [f"Hospital {chr(ord('A') + index)}" for index in hospital],
            "slides": 1 + (rng.permutation(patients) < slide_count(patients) - patients),
        }
        | {trait: spread().round(3) for trait in (*EFFECTS, "steatosis")}
        | {"mixed": np.where(spread() < design.mixed_share, rng.uniform(0.2, 0.7, patients), 0).round(3)}
    )
    if correlation := design.trait_correlation:
        aggression = ndtri(spread())
        for trait, effect in EFFECTS.items():
            blend = np.sign(effect) * correlation**0.5 * aggression + (1 - correlation) ** 0.5 * ndtri(spread())
            truth[trait] = np.sort(truth[trait])[blend.argsort().argsort()]
    truth["risk"] = sum(effect * (truth[trait] - 0.5) * np.sqrt(12) for trait, effect in EFFECTS.items())
    death = _MEDIAN_SURVIVAL_MONTHS * (-np.log2(spread()) / np.exp(truth["risk"])) ** (1 / _WEIBULL_SHAPE)
    last_seen = np.interp(spread(), (0, 1), _FOLLOW_UP_MONTHS)
    return truth.assign(
        time_months=np.ceil(10 * np.minimum(death, last_seen)) / 10, event=(death <= last_seen).astype(int)
    )


def _clear_outdated(folder: Path, descriptions: dict[Path, str]) -> None:
    """Delete the slides of earlier simulations that this one does not share. Any other file stays."""
    found = {path: _description_of(path) for path in sorted(folder.glob("SIM-*.tiff"))}
    for path, text in found.items():
        if path in descriptions and not text.startswith(SIMULATED_MARK):
            raise InputError(
                f"{path} is not a simulated slide and would be replaced; move it, or choose another folder."
            )
    for path, text in found.items():
        if text.startswith(SIMULATED_MARK) and text != descriptions.get(path):
            path.unlink()


def _description_of(path: Path) -> str:
    try:
        with tifffile.TiffFile(path) as tiff:
            return tiff.pages.first.description
    except tifffile.TiffFileError:
        return ""


def _draw_missing(wanted: dict[Path, dict[str, Any]], on_slide: Callable[[], object] | None) -> None:
    def draw(path: Path) -> None:
        if not path.exists():
            simulate_slide(path, **wanted[path])

    pool = ThreadPoolExecutor(min(cpu_count(), _MOST_WORKERS))
    try:
        for done in as_completed([pool.submit(draw, path) for path in wanted]):
            done.result()
            if on_slide:
                on_slide()
    finally:
        pool.shutdown(cancel_futures=True)
