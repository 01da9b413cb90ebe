"""How many slides `predict` marks as far from one cancer's training slides: its own, and other cancers'."""

import argparse
import os
from pathlib import Path

import numpy as np
import pandas as pd

from hepascope.cohort.hospitals import hospital
from hepascope.cohort.ids import parse_barcode
from hepascope.features.bags import read_bag
from hepascope.models.cases import Case, patient_cases
from hepascope.models.familiarity import Familiarity

BAGS = Path(os.environ.get("HEPASCOPE_TEST_DATA", "../shared/data")) / "bags"
FOLDS = 5


def cohort(name: str) -> pd.DataFrame:
    rows = [
        (path.stem, barcode.patient, hospital(barcode.site), Case((read_bag(path),)))
        for path in sorted((BAGS / name).glob("*.npy"))
        if (barcode := parse_barcode(path.stem))
    ]
    return pd.DataFrame(rows, columns=["slide", "patient", "site", "case"]).set_index("slide")


def are_far(train: pd.DataFrame, test: pd.DataFrame) -> np.ndarray:
    familiarity = Familiarity.fit(list(patient_cases(train["patient"], train["case"].to_dict()).values()))
    return familiarity.distances(list(test["case"])) > 1


def held_out_share(slides: pd.DataFrame, unit: str) -> float:
    units = np.random.default_rng(0).permutation(slides[unit].unique())
    folds = slides[unit].map({name: number % FOLDS for number, name in enumerate(units)})
    return np.concatenate([are_far(slides[folds != fold], slides[folds == fold]) for fold in range(FOLDS)]).mean()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cancers", nargs="+", help="folders of bags, such as lihc kirc")
    cohorts = {name: cohort(name) for name in parser.parse_args().cancers}
    for name, own in cohorts.items():
        shares = {"held-out patients": held_out_share(own, "patient"), "unseen sites": held_out_share(own, "site")}
        shares |= {other: are_far(own, slides).mean() for other, slides in cohorts.items() if other != name}
        print(f"Trained on {name}: " + ", ".join(f"{key} {share:.1%}" for key, share in shares.items()))
