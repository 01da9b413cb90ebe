"""What can be ruled out about a study before any long work: its models, its inputs and its splits."""

import pandas as pd

from hepascope.cohort.matching import Cohort
from hepascope.cohort.splits import make_splits, read_splits
from hepascope.errors import InputError
from hepascope.models.recipes import Selection, check_names, select
from hepascope.runtime.progress import say
from hepascope.settings import Settings
from hepascope.steps.enrolment import Enrolment
from hepascope.steps.inputs import available_inputs
from hepascope.steps.inspection import refuse_copies
from hepascope.store.study import Study

# Fewer, and some inner split would have no death or no member of a class on one of its sides.
FEWEST_IN_TRAINING = 2


def with_models(settings: Settings) -> Settings:
    check_names(settings.models)
    return settings.model_copy(update={"models": settings.models or ("ensemble",)})


def choose_models(enrolled: Enrolment, settings: Settings, study: Study | None = None) -> tuple[Settings, Selection]:
    """The models to train, and the settings with the source of their bags settled."""
    assert settings.task
    available = available_inputs(enrolled.sources, study)
    chosen = select(settings.models, settings.task, settings, available)
    if settings.bag not in (None, "tiles") and enrolled.sources.kind != "slides":
        raise InputError(f"--bag {settings.bag} needs the slides themselves, not feature files.")
    # ARGUS's baselines are given its windows, and ARGUS alone has no use for tiles.
    needs = chosen.needs(settings)
    on_windows = "views" in needs and ("argus-table" in settings.models or not needs & {"bag", "tissue"})
    return settings.model_copy(update={"bag": settings.bag or ("meso" if on_windows else "tiles")}), chosen


def check_plan(enrolled: Enrolment, settings: Settings, study: Study | None = None) -> pd.DataFrame:
    """The splits that the study will have if no more slides fail."""
    choose_models(enrolled, settings, study)
    refuse_copies(enrolled.entries)
    if settings.splits:
        say(f"Folds and repeats are those of {settings.splits}.")
    return plan_splits(enrolled.cohort, settings)


def plan_splits(cohort: Cohort, settings: Settings) -> pd.DataFrame:
    patients = cohort.patients
    if settings.splits:
        splits = read_splits(settings.splits, patients, settings.table_encoding, cohort.slides)
        splits = splits[splits["protocol"] == splits["protocol"].min()]  # `patients`, unless it has only `sites`
    else:
        splits = make_splits(patients, settings.folds, settings.repeats, settings.seed)
    counted = pd.get_dummies(patients["label"]) if "label" in patients else patients[["event"]]
    for (repeat, fold), tested in splits[splits["fold"] >= 0].groupby(["repeat", "fold"]):
        trained = counted.drop(index=list(tested["patient"])).sum()
        if trained.min() < FEWEST_IN_TRAINING:
            kind = f"of class {trained.idxmin()}" if "label" in patients else "with the event"
            raise InputError(
                f"Fold {fold} of repeat {repeat} leaves {trained.min()} patients {kind} to train on, and at least "
                f"{FEWEST_IN_TRAINING} are needed. Use more patients, or leave a rare class out with --where."
            )
    return splits
