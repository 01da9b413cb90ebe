"""Which patients are tested in which fold: stratified by outcome, at random or with whole sites held out."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hepascope.cohort.columns import listed
from hepascope.errors import InputError

ALWAYS_TRAINED = -1
PROTOCOLS = ("patients", "sites")


def strata(patients: pd.DataFrame) -> NDArray:
    """What folds are balanced on: the event, or the label."""
    return patients["event"].to_numpy(dtype=bool) if "event" in patients else patients["label"].to_numpy(dtype=str)


def make_splits(patients: pd.DataFrame, folds: int, repeats: int, seed: int) -> pd.DataFrame:
    """A row per patient and repeat, with the fold in which the patient is tested."""
    _check_enough(patients, folds)
    patients = patients.sort_index()
    return pd.concat(
        [
            pd.DataFrame({"patient": patients.index, "protocol": "patients", "repeat": repeat, "fold": fold})
            for repeat in range(repeats)
            for fold in [_deal(patients, folds, seed, stream=repeat + 1)]
        ],
        ignore_index=True,
    )


def monte_carlo_splits(patients: pd.DataFrame, folds: int, repeats: int, seed: int) -> pd.DataFrame:
    """As many independent draws as k-fold has test folds, each testing the same share of patients as its fold 0."""
    splits = make_splits(patients, folds, folds * repeats, seed)
    return splits.assign(fold=np.where(splits["fold"] == 0, 0, ALWAYS_TRAINED))


def site_splits(patients: pd.DataFrame, folds: int, repeats: int, seed: int) -> pd.DataFrame:
    """Whole sites in up to `folds` folds, as alike in outcomes as sites allow. Patients of no known site only train."""
    patients = patients.sort_index()
    counts = pd.crosstab(patients["site"].to_numpy(), strata(patients))
    shares = (counts / counts.sum()).to_numpy()
    parts = []
    for repeat in range(repeats):
        random, filled, fold_of = np.random.default_rng([seed, repeat]), np.zeros((folds, shares.shape[1])), {}
        # Large sites first, each to the fold with the least of its outcomes. The jitter makes repeats differ.
        for site in np.argsort(-shares.sum(axis=1) * random.lognormal(0, 0.5, len(shares))):
            fold_of[counts.index[site]] = fold = int(np.argmin(filled @ (shares[site] + 1e-9)))
            filled[fold] += shares[site]
        tested_in = patients["site"].map(fold_of).fillna(ALWAYS_TRAINED).to_numpy(dtype=np.int64)
        parts.append(
            pd.DataFrame({"patient": patients.index, "protocol": "sites", "repeat": repeat, "fold": tested_in})
        )
    return pd.concat(parts, ignore_index=True)


def inner_folds(patients: pd.DataFrame, count: int, seed: int) -> NDArray[np.int64]:
    """A stratified fold for each row of a training set. A stratum smaller than `count` is spread as far as it goes."""
    return _deal(patients, count, seed, stream=0)


def _deal(patients: pd.DataFrame, count: int, seed: int, stream: int) -> NDArray[np.int64]:
    """Shuffle each stratum and deal it out like cards, so that folds differ by one patient of it at most."""
    by_id = np.argsort(patients.index.to_numpy(dtype=str), kind="stable")
    shuffled = np.random.default_rng([seed % 2**64, stream]).permutation(by_id)
    order = shuffled[np.argsort(strata(patients)[shuffled], kind="stable")]
    folds = np.empty(len(patients), dtype=np.int64)
    folds[order] = np.arange(len(patients)) % count
    return folds


def _check_enough(patients: pd.DataFrame, folds: int) -> None:
    def advice(most_folds: int) -> str:
        return f"Give --folds {most_folds}, or add patients" if most_folds >= 2 else "Add patients"

    if len(patients) < 2 * folds:
        raise InputError(f"{len(patients)} patients are too few for {folds} folds. {advice(len(patients) // 2)}.")
    if "event" in patients:
        if (events := int(patients["event"].sum())) < folds:
            raise InputError(
                f"{events} of the {len(patients)} patients had the event (such as death), and each of {folds} folds "
                f"needs one. {advice(events)}, and check --event."
            )
        return
    counts = patients["label"].value_counts()
    if len(counts) < 2:
        raise InputError(
            f"All {len(patients)} patients have the label {counts.index[0]!r}, and a subtype model needs two classes. "
            "Check --label and --where, and that slides of the other class are given."
        )
    if len(rare := counts[counts < folds]):
        raise InputError(
            f"Each class needs a patient in each of {folds} folds, but there are only "
            f"{listed(f'{count} × {label}' for label, count in rare.items())}. {advice(int(rare.min()))}; "
            "or keep the larger classes with --where COLUMN=A,B."
        )
