"""What can be ruled out about a study before any long work: its models, its inputs and its splits."""

from pathlib import Path

import pandas as pd

from hepascope.cohort.imported_splits import read_splits
from hepascope.cohort.matching import Cohort
from hepascope.cohort.splits import ALWAYS_TRAINED, make_splits, monte_carlo_splits, site_splits
from hepascope.errors import InputError
from hepascope.models.recipes import Selection, check_names, select
from hepascope.runtime.progress import say
from hepascope.settings import MONTE_CARLO, Settings
from hepascope.steps.enrolment import Enrolment
from hepascope.steps.inputs import available_inputs
from hepascope.steps.inspection import refuse_copies
from hepascope.store.study import Study
from hepascope.validation.confounding import MOST_TESTED_SHARE

# Fewer, and some inner split would have no death or no member of a class on one of its sides.
FEWEST_IN_TRAINING = 2


def with_models(settings: Settings) -> Settings:
    check_names(settings.models)
    return settings.model_copy(update={"models": settings.models or ("ensemble",)})


def choose_models(enrolled: Enrolment, settings: Settings, study: Study | None = None) -> tuple[Settings, Selection]:
    """The models to train, with those that the covariates and sites call for, and the settled source of bags."""
    assert settings.task
    if settings.bag not in (None, "tiles") and enrolled.sources.kind != "slides":
        raise InputError(f"--bag {settings.bag} needs the slides themselves, not feature files.")
    available, checks = available_inputs(enrolled.sources, study), []
    if settings.covariates:
        available.add("covariates")
        checks += ["clinical", "ensemble+clinical"]
    if has_sites := enrolled.cohort.patients["site"].nunique() > 1:
        available.add("site")
    chosen = select([*settings.models, *checks], settings.task, settings, available)
    # ARGUS's baselines are given its windows, and ARGUS alone has no use for tiles.
    needs = chosen.needs(settings)
    on_windows = "views" in needs and ("argus-table" in settings.models or not needs & {"bag", "tissue"})
    if any(recipe.name == "macro-net" for recipe in chosen.recipes):  # does the layout add to the amounts?
        checks.append("fractions")
    if has_sites:  # `linear` stands in for the models that are too slow to be scored with sites held out as well
        checks += ["linear", "site-only"]
    chosen = select([*settings.models, *checks], settings.task, settings, available)
    return settings.model_copy(update={"bag": settings.bag or ("meso" if on_windows else "tiles")}), chosen


def check_plan(enrolled: Enrolment, settings: Settings, study: Study | None = None) -> pd.DataFrame:
    """The splits that the study will have if no more slides fail."""
    choose_models(enrolled, settings, study)
    refuse_copies(enrolled.entries)
    if isinstance(settings.splits, Path):
        if not settings.splits.is_file():
            raise InputError(f"--splits {settings.splits} is neither a file nor the word {MONTE_CARLO}.")
        say(f"Folds and repeats are those of {settings.splits}.")
    return plan_splits(enrolled.cohort, settings)


def plan_splits(cohort: Cohort, settings: Settings) -> pd.DataFrame:
    """The splits of the main protocol."""
    protocol = "sites" if settings.group_by == "site" else "patients"
    if protocol == "sites" and cohort.patients["site"].nunique() < 2:
        raise InputError("--group-by site needs two or more sites. Name their column with --site COLUMN.")
    if protocol == "sites" and settings.splits == MONTE_CARLO:
        raise InputError("Give either --group-by site or --splits monte-carlo, not both.")
    if isinstance(settings.splits, Path):
        splits = read_splits(settings.splits, cohort.patients, settings.table_encoding, cohort.slides)
        # A file with one protocol is taken whatever that is called.
        splits = splits[splits["protocol"] == protocol] if splits["protocol"].nunique() > 1 else splits
        if protocol == "sites" or (splits["protocol"] == "sites").all():
            _refuse_divided_sites(splits, cohort.patients, settings.splits)
            splits = splits.assign(protocol="sites")
    else:
        make = site_splits if protocol == "sites" else monte_carlo_splits if settings.splits else make_splits
        splits = make(cohort.patients, settings.folds, settings.repeats, settings.seed)
    for (repeat, fold), problem in _untrainable(splits, cohort.patients).items():
        raise InputError(
            f"Fold {fold} of repeat {repeat} leaves {problem} to train on, and at least {FEWEST_IN_TRAINING} are "
            f"needed. Use more {protocol}, or leave a rare class out with --where."
        )
    return splits


def check_splits(cohort: Cohort, main: pd.DataFrame, settings: Settings) -> pd.DataFrame:
    """One repeat of the other protocol, for the site check. It has no rows where that is not possible."""
    patients = cohort.patients
    if patients["site"].nunique() < 2:
        return main[:0]
    make = make_splits if (main["protocol"] == "sites").all() else site_splits
    try:
        splits = make(patients, settings.folds, 1, settings.seed)
    except InputError:
        return main[:0]
    splits.loc[splits["fold"].isin([fold for _, fold in _untrainable(splits, patients)]), "fold"] = ALWAYS_TRAINED
    # A model that trained on a few patients loses for that reason, and one tested on a few by luck.
    splits.loc[splits["fold"].map(splits["fold"].value_counts(normalize=True)) > MOST_TESTED_SHARE, "fold"] = (
        ALWAYS_TRAINED
    )
    return splits if (splits["fold"] >= 0).mean() >= 1 - MOST_TESTED_SHARE else main[:0]


def _untrainable(splits: pd.DataFrame, patients: pd.DataFrame) -> dict[tuple[int, int], str]:
    counted, found = pd.get_dummies(patients["label"]) if "label" in patients else patients[["event"]], {}
    for (repeat, fold), tested in splits[splits["fold"] >= 0].groupby(["repeat", "fold"]):
        trained = counted.drop(index=list(tested["patient"])).sum()
        if trained.min() < FEWEST_IN_TRAINING:
            kind = f"of class {trained.idxmin()}" if "label" in patients else "with the event"
            found[repeat, fold] = f"{trained.min()} patients {kind}"
    return found


def _refuse_divided_sites(splits: pd.DataFrame, patients: pd.DataFrame, path: Path) -> None:
    folds = splits.groupby([splits["patient"].map(patients["site"]).rename("site"), "repeat"])["fold"].nunique()
    if len(divided := folds[folds > 1]):
        raise InputError(
            f"{path} puts the site {divided.index[0][0]!r} in more than one fold, so it does not hold whole sites out. "
            "Leave out --splits or --group-by."
        )
