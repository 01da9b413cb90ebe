"""The one cross-validation. A fold's test patients are seen once, without outcomes, after its model is fixed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from hepascope.models.cases import Case, Labelled
from hepascope.models.catalogue import MODELS, Need
from hepascope.models.fold import Builder, FoldModel, read_record
from hepascope.models.recipes import Recipe
from hepascope.models.tasks import ClassScale, RiskScale, Task
from hepascope.settings import ModelSettings
from hepascope.stats.survival import within_follow_up
from hepascope.store.fingerprint import fingerprint
from hepascope.validation import scores


@dataclass(frozen=True)
class Experiment:
    """What all models of a study share."""

    task: Task
    patients: Labelled
    slides: Mapping[str, tuple[str, Case]]  # slide id to its patient and its case
    splits: pd.DataFrame  # of one protocol
    settings: ModelSettings
    seed: int
    fingerprint: str  # of all the above
    inputs: Mapping[Need, str] = field(default_factory=dict)  # fingerprints of what only some models read

    @property
    def protocol(self) -> str:
        return self.splits["protocol"].iloc[0]

    @property
    def test_folds(self) -> list[tuple[int, int]]:
        """(repeat, fold) pairs. A negative fold holds patients who are only ever trained on."""
        tested = self.splits.loc[self.splits["fold"] >= 0, ["repeat", "fold"]]
        return sorted({(int(repeat), int(fold)) for repeat, fold in tested.to_numpy()})

    def fold_stem(self, repeat: int, fold: int) -> str:
        return f"{'sites-' * (self.protocol == 'sites')}fold-{repeat}-{fold}"

    def inputs_of(self, recipe: Recipe) -> dict[str, str]:
        return {need: value for need, value in self.inputs.items() if need in recipe.needs(self.settings)}

    def model_fingerprint(self, recipe: Recipe) -> str:
        versions = [(each.name, MODELS[each.name].version) for each in recipe.with_parts()]
        return fingerprint(self.fingerprint, self.inputs_of(recipe), versions)

    def divided(self, repeat: int, fold: int) -> tuple[Labelled, Labelled]:
        """A fold's training patients and its test patients."""
        fold_of = self.splits[self.splits["repeat"] == repeat].set_index("patient")["fold"]
        tested = fold_of.loc[self.patients.outcomes.index].to_numpy() == fold
        return self.patients.where(~tested), self.patients.where(tested)


@dataclass(frozen=True)
class HeldOut:
    """One model's results: a row per patient and repeat, per slide and repeat, and per fold."""

    predictions: pd.DataFrame
    slide_predictions: pd.DataFrame
    fold_scores: pd.DataFrame

    @classmethod
    def joined(cls, folds: Sequence[HeldOut]) -> HeldOut:
        tables = ([getattr(fold, table.name) for fold in folds] for table in fields(cls))
        return cls(*(pd.concat(own, ignore_index=True) for own in tables))

    @property
    def per_patient(self) -> pd.DataFrame:
        """Repeats are averaged, not counted twice. The call is the commonest one, or of those the earliest."""
        groups = self.predictions.drop(columns=scores.FOLD_KEYS).groupby("patient")
        means = groups.mean(numeric_only=True)
        if "predicted" in self.predictions:
            means["predicted"] = groups["predicted"].agg(lambda calls: max(calls, key=list(calls).count))
        return means


def held_out_fold(
    recipe: Recipe, experiment: Experiment, repeat: int, fold: int, models: Path, device: torch.device
) -> HeldOut:
    """Train a fold unless the folder `models` holds it, and score its test patients."""
    train, test = experiment.divided(repeat, fold)
    model = fold_model(recipe, experiment, repeat, fold, models, device)
    keys = {"model": recipe.name, "protocol": experiment.protocol, "repeat": repeat, "fold": fold}
    table = model.scale.explained(model.predict(test.cases))
    by_slide = _predict_slides(model, experiment, table.set_axis(test.outcomes.index), keys)
    design = {
        "tested_share": len(test) / len(experiment.patients),
        # Sites make folds of very unequal size, of which a small one must not count like a large one.
        "weight": scores.comparable_pairs(test.outcomes) if experiment.protocol == "sites" else 1,
    }
    return HeldOut(
        pd.DataFrame({"patient": test.outcomes.index, **keys}).join(table),
        by_slide,
        pd.DataFrame([keys | design | _score(model.scale, table, by_slide, train, test)]),
    )


def fold_model(
    recipe: Recipe, experiment: Experiment, repeat: int, fold: int, models: Path, device: torch.device
) -> FoldModel:
    """The stored model of a fold, trained first if need be. A part is trained once, however many are built on it."""
    builder = Builder(recipe, experiment.task, experiment.settings, device)
    stem = models / recipe.name / experiment.fold_stem(repeat, fold)
    wanted = fingerprint(experiment.model_fingerprint(recipe), repeat, fold)
    if (stored := read_record(stem)) and stored.fingerprint == wanted:
        return FoldModel.load(builder, stem)
    parts = {part.name: fold_model(part, experiment, repeat, fold, models, device) for part in recipe.parts}
    seed = int(np.random.SeedSequence([experiment.seed, repeat, fold]).generate_state(1)[0] // 2)
    model = FoldModel.fit(builder, experiment.divided(repeat, fold)[0], seed, parts)
    model.save(stem, wanted)
    return model


def _predict_slides(
    model: FoldModel, experiment: Experiment, by_patient: pd.DataFrame, keys: Mapping[str, object]
) -> pd.DataFrame:
    pairs = [(slide, patient) for slide, (patient, _) in experiment.slides.items() if patient in by_patient.index]
    slides = pd.DataFrame(pairs, columns=["slide", "patient"]).assign(**keys)
    # A patient's only slide has been scored already.
    table = by_patient.loc[slides["patient"]].reset_index(drop=True)
    if (several := slides["patient"].duplicated(keep=False)).any():
        own = model.scale.explained(model.predict([experiment.slides[slide][1] for slide in slides["slide"][several]]))
        table.loc[several] = own.set_axis(table.index[several])
    return slides.join(table)


def _score(
    scale: RiskScale | ClassScale, table: pd.DataFrame, by_slide: pd.DataFrame, train: Labelled, test: Labelled
) -> dict[str, float]:
    everyone = np.arange(len(test))
    if isinstance(scale, RiskScale):
        risk, months = table["risk"].to_numpy(), within_follow_up(scale.horizon_months, test.outcomes["time_months"])
        scorer = scores.survival_scorer(risk, partial(scale.survival, risk), months, test.outcomes, train.outcomes)
        return scorer(everyone)
    commonest = int(np.argmax(scale.shares))
    per_slide = scores.subtype_scorer(scale.classes, by_slide, test.outcomes.loc[by_slide["patient"]], commonest)
    of_slides = per_slide(np.arange(len(by_slide)))
    return {
        **scores.subtype_scorer(scale.classes, table, test.outcomes, commonest)(everyone),
        **{f"{scores.SLIDE_PREFIX}{name}": of_slides[name] for name in scores.PER_SLIDE},
    }
