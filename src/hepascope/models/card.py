"""`model.json`: what a stored model is, what it was trained on, and what it must be fed."""

import json
from pathlib import Path

import pandas as pd

from hepascope.cohort.ids import id_key
from hepascope.errors import InputError
from hepascope.features.catalogue import Encoder
from hepascope.features.space import FeatureSpace
from hepascope.models.recipes import Recipe
from hepascope.settings import BagSource, ModelSettings, Strict, TaskName, TileSettings
from hepascope.store.atomic import write_text
from hepascope.store.fingerprint import fingerprint
from hepascope.store.study import FORMAT, check_format

CARD = "model.json"
FAMILIARITY = "familiarity.safetensors"
OUTCOME_KEYS = ("endpoint", "time", "event", "label")
RANGE_QUANTILES = [0, 0.05, 0.95, 1]


class ModelCard(Strict):
    format: int = FORMAT
    name: str
    parts: tuple[Recipe, ...]
    task: TaskName
    classes: tuple[str, ...]
    analysis: dict[str, str]  # fingerprints of the cohort, splits and settings that the study's models share
    plan: dict[str, str]  # the same before extraction, which may lose slides
    inputs: dict[str, str]  # fingerprints of what only some models read, such as the tissue classes
    folds: tuple[str, ...]
    settings: ModelSettings
    bag: BagSource
    space: FeatureSpace
    encoder: Encoder | None  # None when the features came as files
    tiles: TileSettings
    patients: int
    training_slides: tuple[str, ...]  # content hashes, which name nobody
    training_patients: tuple[str, ...]  # digests of their ids
    covariates: dict[str, tuple[float, ...] | tuple[str, ...]]  # each one's RANGE_QUANTILES, or else its levels
    outcome: dict[str, str]  # the flags that chose it
    simulated: bool
    recalibrated_on: int = 0  # patients of another cohort, to whom the scales were fitted anew

    @property
    def recipe(self) -> Recipe:
        return Recipe(name=self.name, parts=self.parts)

    def write(self, folder: Path) -> None:
        write_text(folder / CARD, self.model_dump_json(indent=1))

    def files(self, folder: Path) -> list[Path]:
        folds = [folder / f"{stem}{suffix}" for stem in self.folds for suffix in (".safetensors", ".json")]
        return [*folds, folder / FAMILIARITY, folder / CARD]


def patient_digest(patient: str) -> str:
    return fingerprint("patient", id_key(patient))


def covariate_ranges(covariates: pd.DataFrame) -> dict[str, tuple[float, ...] | tuple[str, ...]]:
    known = {str(name): values.dropna() for name, values in covariates.items()}
    return {
        name: tuple(values.quantile(RANGE_QUANTILES) if values.dtype == float and len(values) else sorted(set(values)))
        for name, values in known.items()
    }


def read_card(folder: Path) -> ModelCard:
    path = folder / CARD
    try:
        keys = json.loads(path.read_bytes())
        check_format(path, keys["format"])
        return ModelCard(**keys)
    except InputError:
        raise
    except OSError, ValueError, KeyError, TypeError:
        raise InputError(f"{path} is damaged. Copy the model's folder again.") from None


def stored_cards(root: Path) -> dict[Path, ModelCard]:
    """The finished models in a study, a bundle or one model's folder, by folder."""
    return {path.parent: read_card(path.parent) for path in sorted([*root.glob(CARD), *root.glob(f"models/*/{CARD}")])}
