import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import hepascope as hs
from hepascope.demo.cohort import simulate_cohort
from hepascope.runtime.executor import in_this_process


@pytest.fixture(autouse=True)
def same_random_weights():
    torch.manual_seed(0)


@pytest.fixture(autouse=True, scope="session")
def no_workers():
    """Their start would outlast most tests, and patches do not reach them. tests/runtime and test_faults use them."""
    with in_this_process():
        yield


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("HEPASCOPE_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"no real data at {folder}; set HEPASCOPE_TEST_DATA")
    return folder


@pytest.fixture(scope="session")
def simulated(tmp_path_factory):
    """Small simulated slides with their clinical table. Tests copy what they mean to change."""
    return simulate_cohort(tmp_path_factory.mktemp("simulated"), patients=24, side_um=400)


@pytest.fixture(scope="session")
def quick():
    """Settings under which a study takes a second or two."""
    return {"folds": 3, "training": {"inner_folds": 2, "max_epochs": 3}}


@pytest.fixture(scope="session")
def real_encoder():
    from hepascope.features.encoders import pin_encoder

    def pinned(name):
        try:
            return pin_encoder(name)
        except hs.InputError as error:
            pytest.skip(str(error))

    return pinned


@dataclass
class BagCohort:
    folder: Path
    clinical: Path
    table: pd.DataFrame

    def save(self):
        self.table.to_csv(self.clinical, index=False)


@pytest.fixture(scope="session")
def make_bags():
    """Simulated feature files in which feature 0 carries the risk and feature 1 the class."""

    def make(root, patients=60, classes=("HCC", "ICC"), width=8, seed=0):
        random = np.random.default_rng(seed)
        risk, codes = random.normal(size=patients), np.arange(patients) % len(classes)
        ids = [f"{number:03d}" for number in range(patients)]
        (root / "bags").mkdir(parents=True)
        for patient, own_risk, code in zip(ids, risk, codes, strict=True):
            tiles = random.normal(size=(random.integers(3, 30), width))
            tiles[:, 0] += own_risk
            tiles[:, 1 + code] += 1.5
            np.save(root / "bags" / f"{patient}.npy", tiles.astype(np.float32))
        death, last_seen = 30 * random.exponential(np.exp(-1.5 * risk)), random.uniform(20, 90, patients)
        table = pd.DataFrame(
            {
                "patient": ids,
                "time_months": np.ceil(np.minimum(death, last_seen)),
                "event": (death < last_seen).astype(int),
                "label": np.array(classes)[codes],
            }
        )
        cohort = BagCohort(root / "bags", root / "clinical.csv", table)
        cohort.save()
        return cohort

    return make


@pytest.fixture
def bags(make_bags, tmp_path):
    return make_bags(tmp_path)
