"""Time cross-validating `abmil` on the LIHC bags against a plain loop that takes one bag at a time.

    python benchmarks/abmil_speed.py BAGS/lihc TCGA-CDR-SupplementalTableS1.xlsx [--epochs 20] [--folds 5]

Both train the same network on the same outer and inner folds for the same epochs, keep the best epoch, and score the
test fold. The plain loop gathers 32 risks for each step too, since the Cox loss of one patient is zero. They take
turns, fold by fold, and each starts from bags that are in memory.
"""

import argparse
import copy
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import nn

from hepascope.cohort.splits import inner_folds, make_splits
from hepascope.models.baselines.abmil import SIZES
from hepascope.models.cases import Case, Labelled, patient_cases
from hepascope.models.fold import Builder, FoldModel
from hepascope.models.recipes import Recipe
from hepascope.models.tasks import Survival
from hepascope.runtime.training import Schedule
from hepascope.settings import ModelSettings, Settings
from hepascope.stats.survival import c_index
from hepascope.steps.enrolment import enrol
from hepascope.steps.inspection import load_bags

TASK, SCHEDULE = Survival(), Schedule()


class PlainAbmil(nn.Module):
    def __init__(self, width: int, hidden: int, attention: int, dropout: float) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(width, hidden), nn.ReLU())
        self.value, self.gate = nn.Linear(hidden, attention), nn.Linear(hidden, attention)
        self.score = nn.Linear(attention, 1)
        self.head = nn.Sequential(nn.Dropout(dropout), nn.Linear(hidden, 1))

    def forward(self, bag: torch.Tensor) -> torch.Tensor:
        tiles = self.embed(bag)
        attention = self.score(self.value(tiles).tanh() * self.gate(tiles).sigmoid()).softmax(0)
        return self.head(attention.T @ tiles)


def plain_members(train: Labelled, test: Sequence[Case], settings: ModelSettings, seed: int) -> Iterator[np.ndarray]:
    inner, targets = inner_folds(train.outcomes, settings.training.inner_folds, seed), TASK.targets(train.outcomes)
    raw = [torch.tensor(case.tiles()) for case in (*train.cases, *test)]
    torch.manual_seed(seed)
    for index in range(inner.max() + 1):
        fitted, validating = np.flatnonzero(inner != index), np.flatnonzero(inner == index)
        spread, centre = torch.std_mean(torch.cat([raw[row] for row in fitted]), dim=0)
        bags = [(bag - centre) / spread for bag in raw]
        network = PlainAbmil(len(centre), *SIZES["compact"])
        optimiser = torch.optim.AdamW(network.parameters(), SCHEDULE.learning_rate, weight_decay=SCHEDULE.weight_decay)
        best_loss, best_state = np.inf, {}
        for _ in range(settings.training.max_epochs):
            network.train()
            shuffled = fitted[torch.randperm(len(fitted))]
            for rows in np.array_split(shuffled, len(fitted) // SCHEDULE.patients_per_batch):
                optimiser.zero_grad()
                TASK.loss(torch.cat([network(bags[row]) for row in rows]), targets[rows]).backward()
                optimiser.step()
            network.eval()
            with torch.no_grad():
                loss = TASK.loss(torch.cat([network(bags[row]) for row in validating]), targets[validating])
            if loss < best_loss:
                best_loss, best_state = loss, copy.deepcopy(network.state_dict())
        network.load_state_dict(best_state)
        with torch.no_grad():
            risks = torch.cat([network(bag) for bag in bags[len(train) :]])
        yield risks[:, 0].numpy()


def plain_loop(train: Labelled, test: Sequence[Case], settings: ModelSettings, seed: int) -> np.ndarray:
    return np.mean(list(plain_members(train, test, settings, seed)), axis=0)


def hepascope(train: Labelled, test: Sequence[Case], settings: ModelSettings, seed: int) -> np.ndarray:
    builder = Builder(Recipe(name="abmil"), TASK, settings, torch.device("cpu"))
    return FoldModel.fit(builder, train, seed).predict(test)["risk"].to_numpy()


def read_patients(bags: Path, clinical: Path) -> Labelled:
    enrolled = enrol(Settings(slides=bags, clinical=clinical, task="survival"))
    slides = {slide: Case((bag,)) for slide, bag in load_bags(enrolled.entries)[1].items()}
    cases, outcomes = patient_cases(enrolled.patient_of_slide(), slides), enrolled.cohort.patients.sort_index()
    return Labelled([cases[patient] for patient in outcomes.index], outcomes)


def compare(patients: Labelled, epochs: int, folds: int) -> pd.DataFrame:
    settings = ModelSettings(training={"max_epochs": epochs, "patience": epochs})
    fold_of, rows = make_splits(patients.outcomes, 5, 1, seed=0)["fold"].to_numpy(), defaultdict(list)
    torch.optim.AdamW([torch.zeros(1)])  # the first optimiser takes a second to import its parts
    for fold in range(folds):
        train, test = patients.where(fold_of != fold), patients.where(fold_of == fold)
        for trainer in (plain_loop, hepascope):
            wall, cpu = time.perf_counter(), time.process_time()
            risks = trainer(train, test.cases, settings, fold)
            wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
            score = c_index(test.outcomes["time_months"], test.outcomes["event"], risks)
            rows[trainer.__name__].append((wall, cpu, score / folds))
    totals = {name: np.sum(own, axis=0) for name, own in rows.items()}
    return pd.DataFrame(totals, index=["wall_s", "cpu_s", "c_index"]).T


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bags", type=Path)
    parser.add_argument("clinical", type=Path)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--folds", type=int, default=5, choices=range(1, 6), help="how many of the five to run")
    given = parser.parse_args()
    table = compare(read_patients(given.bags, given.clinical), given.epochs, given.folds)
    ratio = table.loc["plain_loop"] / table.loc["hepascope"]
    print(table.round(3))
    print(
        f"On {torch.get_num_threads()} threads: {ratio['wall_s']:.2f}x by the clock, {ratio['cpu_s']:.2f}x by CPU time"
    )
