import numpy as np
import pandas as pd
import pytest
import torch

from hepascope.models.baselines import transmil
from hepascope.models.batches import Batch
from hepascope.models.cases import Labelled
from hepascope.models.tasks import Subtype, Survival

# For 1,024 features and two classes, by arithmetic on the published lists of layers.
PARAMETERS = {
    "abmil": 657_283,
    "dsmil": 153_860,
    "clam-sb": 790_791,
    "clam-mb": 791_048,
    "clam": 790_791 - 2_052,
    "transmil": 2_672_146,
    "acmil": 662_417,
    "ibmil": 1_317_123,
    "mhim-mil": 591_490,
    "patch-gcn": 1_383_430 - 256,  # the authors' first layer holds a norm that it never uses
    "gtmil": 172_390,
    "deepsurv": 262_400 + 512 + 8_224 + 64 + 66,
}
OF_TILES = [name for name in PARAMETERS if name != "deepsurv"]
ORDERLESS = ["abmil", "dsmil", "clam-sb", "clam-mb", "acmil", "ibmil", "mhim-mil"]


def scores(network, batch, tiles=None):
    return network.double().eval()(network.embed(batch.features().double() if tiles is None else tiles), batch)


@pytest.mark.parametrize("name", PARAMETERS)
def test_the_paper_preset_has_the_published_size_and_compact_is_smaller(model_of, name):
    paper, compact = (
        sum(weights.numel() for weights in model_of(name, preset=preset).build(1024).parameters())
        for preset in ("paper", "compact")
    )
    assert paper == PARAMETERS[name]
    assert compact < paper / 2


@pytest.mark.parametrize("name", OF_TILES)
def test_padding_and_batch_neighbours_never_change_a_score(model_of, batch_of, name):
    network, batch = model_of(name).build(8), batch_of(300, 30, 1, 90, 70, 2, 27)
    alone = [scores(network, Batch.whole([case], batch.device)) for case in batch.cases]
    torch.testing.assert_close(scores(network, batch), torch.cat(alone))


@pytest.mark.parametrize("name", ORDERLESS)
def test_order_and_repetition_of_tiles_do_not_matter(model_of, batch_of, slide, name):
    network, bag = model_of(name).build(8), slide(7)
    once = batch_of(bag)
    torch.testing.assert_close(scores(network, once, once.features().double().flip(0)), scores(network, once))
    torch.testing.assert_close(scores(network, batch_of((bag,) * 1200)), scores(network, once))  # more than a chunk


@pytest.mark.parametrize("name", OF_TILES)
def test_training_reaches_every_weight(model_of, batch_of, two_classes, targets_of, name):
    network, batch = model_of(name).build(8), batch_of(30, 1, 2, 12)
    network.loss(batch.features(), batch, two_classes, targets_of("abab")).backward()
    assert all(weights.grad is not None and weights.grad.isfinite().all() for weights in network.parameters())


@pytest.mark.parametrize("name", OF_TILES)
def test_every_term_of_the_loss_follows_the_class_weights(model_of, batch_of, two_classes, name):
    network, batch = model_of(name).build(8).eval(), batch_of(30, 9)
    tiles = batch.features().requires_grad_()
    network.loss(tiles, batch, two_classes, torch.tensor([[0, 2.0], [1, 0.0]])).backward()
    assert tiles.grad[:30].any()
    assert not tiles.grad[30:].any()


@pytest.mark.parametrize("task", [Survival(), Subtype(("a", "b"))], ids=lambda task: task.name)
@pytest.mark.parametrize(("preset", "sizes"), [("compact", [1] * 6), ("paper", [1, 9, 3, 2, 1, 12])])
@pytest.mark.parametrize("name", PARAMETERS)
def test_tiny_cohorts_and_bags_of_one_tile_train(model_of, batch_of, monkeypatch, name, preset, sizes, task):
    monkeypatch.setitem(transmil.SIZES, "paper", (64, 8, 16))  # else it inverts sixteen large matrices for each bag
    outcomes = {"label": list("ababab")} if task.name == "subtype" else {"time_months": range(1, 7), "event": True}
    patients = Labelled(batch_of(*sizes).cases, pd.DataFrame(outcomes))
    model = model_of(name, task, preset=preset, training={"max_epochs": 1, "tiles_per_bag": 4})
    validates = np.arange(len(sizes)) < 2
    model.fit(patients.where(~validates), patients.where(validates), seed=0)
    assert np.isfinite(model.predict(patients.cases[:1])).all()


def test_the_cox_loss_gets_many_patients_where_a_paper_takes_one(model_of):
    subtype, survival = model_of("clam-sb", preset="paper"), model_of("clam-sb", Survival(), preset="paper")
    assert (subtype.schedule.patients_per_batch, subtype.schedule.tiles_per_bag) == (1, 32_768)
    assert (survival.schedule.patients_per_batch, survival.schedule.tiles_per_bag) == (32, 1024)
    given = model_of("clam-sb", Survival(), training={"patients_per_batch": 8, "tiles_per_bag": 10**5}).schedule
    assert (given.patients_per_batch, given.tiles_per_bag) == (8, 10**5)
