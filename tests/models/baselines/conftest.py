import itertools

import h5py
import numpy as np
import pandas as pd
import pytest
import torch

from hepascope.features.bags import read_bag
from hepascope.models.batches import Batch
from hepascope.models.cases import Case
from hepascope.models.catalogue import MODELS
from hepascope.models.tasks import Subtype
from hepascope.settings import ModelSettings

CPU = torch.device("cpu")


@pytest.fixture
def slide(tmp_path):
    """A bag of random tiles, at the given positions or else on a grid of 224 pixels that is seven tiles wide."""
    numbers = itertools.count()

    def make(tiles, xy=None):
        number = next(numbers)
        with h5py.File(tmp_path / f"{number}.h5", "w") as file:
            file["features"] = np.random.default_rng(number).normal(size=(tiles, 8))
            file["coords"] = 224 * np.column_stack(np.divmod(np.arange(tiles), 7)) if xy is None else xy
        return read_bag(tmp_path / f"{number}.h5", 10**8)

    return make


@pytest.fixture
def batch_of(slide):
    """A batch with a patient for each bag, tuple of bags or number of tiles."""

    def make(*patients):
        bags = [slide(each) if isinstance(each, int) else each for each in patients]
        return Batch.whole([Case(own if isinstance(own, tuple) else (own,)) for own in bags], CPU)

    return make


@pytest.fixture
def two_classes():
    return Subtype(("a", "b"))


@pytest.fixture
def targets_of(two_classes):
    return lambda labels: two_classes.targets(pd.DataFrame({"label": list(labels)}))


@pytest.fixture
def model_of(two_classes):
    return lambda name, task=two_classes, **settings: MODELS[name].model_class()(task, ModelSettings(**settings), CPU)
