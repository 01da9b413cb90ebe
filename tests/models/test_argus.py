from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from argus_cohorts import Design, scattered, simulate, write_slide
from torch import nn

from hepascope.errors import InputError
from hepascope.models.argus import cache
from hepascope.models.argus.inputs import NODES_PER_WINDOW, node_sample, node_samples
from hepascope.models.argus.model import SIZES
from hepascope.models.argus.network import ArgusNetwork, GuidedFusion
from hepascope.models.argus.streams import Alignment, GraphStream
from hepascope.models.cases import Case, Labelled
from hepascope.models.catalogue import MODELS, TABLES
from hepascope.models.fold import Builder, FoldModel
from hepascope.models.recipes import Recipe
from hepascope.models.tasks import Subtype, Survival
from hepascope.nuclei.nodes import NODE_FEATURES, cell_graph
from hepascope.settings import ArgusSettings, ModelSettings
from hepascope.stats.classification import auc, balanced_accuracy
from hepascope.stats.survival import c_index

CPU, WIDTH, COMPACT = torch.device("cpu"), 4, SIZES["compact"]
TWO_CLASSES = Subtype(("HCC", "ICC"))
# The paper's Table II: view alignment, cell graphs, guided fusion.
ABLATIONS = {
    "argus-a": (False, False, False),
    "argus-b": (True, False, False),
    "argus-c": (False, True, False),
    "argus-d": (True, True, False),
    "argus-e": (False, True, True),
    "argus": (True, True, True),
}


def window_contents(seed, windows, nuclei=12):
    random = np.random.default_rng(seed)
    tables = [scattered(random, nuclei + window) for window in range(windows)]
    for table in tables:
        table[["x_um", "y_um"]] = 10 + table[["x_um", "y_um"]] / 8
    return random.normal(size=(windows, 2 * WIDTH)), tables


@pytest.fixture(scope="module")
def marked(tmp_path_factory):
    """Eleven HCC to one ICC, with 2 to 5 windows. One window of each patient is marked, and only it tells the class."""
    folder, labels = tmp_path_factory.mktemp("marked"), np.where(np.arange(144) % 12, "HCC", "ICC")
    cases = []
    for number, label in enumerate(labels):
        views, tables = window_contents(number, windows=2 + number // 12 % 4)
        views[-1, :WIDTH] += 4
        views[-1, WIDTH:] += 3 if label == "ICC" else -3
        cases.append(Case(windows=(write_slide(folder / f"{number}", views, tables),)))
    return Labelled(cases, pd.DataFrame({"label": labels}))


@pytest.fixture(scope="module")
def arranged(tmp_path_factory):
    return simulate(tmp_path_factory.mktemp("arranged"), Design((24, 24, 24), windows=1, planted=1), seed=0)[0]


def builder(name="argus", task=TWO_CLASSES, **settings):
    return Builder(Recipe(name=name), task, ModelSettings(**settings), CPU)


def briefly_trained(marked, name="argus", seed=0, **settings):
    model, few = builder(name, training={"max_epochs": 1}, **settings)(), marked.where(np.arange(len(marked)) < 13)
    model.fit(few, few, seed)
    return model


def stirred(module):
    """Transformer layers start as the identity, which would hide what they do."""
    for weights in module.parameters():
        nn.init.normal_(weights, std=0.3)
    return module.eval()


def held_out(patients, task, **settings):
    """The test patients, a third, and a fold that was trained on the others."""
    tested = np.arange(len(patients)) >= 2 * len(patients) // 3
    fold = FoldModel.fit(
        builder(task=task, training={"inner_folds": 2, "max_epochs": 8}, **settings), patients.where(~tested), seed=0
    )
    return patients.where(tested), fold


@pytest.mark.parametrize("name", TABLES["argus-ablation"])
def test_each_ablation_has_the_modules_of_its_row_and_trains_them_all(marked, name):
    model = briefly_trained(marked, name)
    network = stirred(model.network)
    assert (isinstance(network.views.join, Alignment), bool(network.graphs), bool(network.fusion)) == ABLATIONS[name]
    assert len(network.layers) == bool(network.fusion)
    assert ("graphs" in MODELS[name].needs) == bool(network.graphs)
    network([model.reader.whole(marked.cases[12])])[0][0, 0].backward()
    assert [key for key, weights in network.named_parameters() if weights.grad is None] == []


@pytest.mark.parametrize("name", ["argus-a", "argus-d", "argus"])
def test_padding_and_batch_neighbours_change_no_prediction(marked, name):
    model = briefly_trained(marked, name)
    stirred(model.network)
    cases = marked.cases[:48:12]
    scores, attention = model.network([model.reader.whole(case) for case in cases])
    np.testing.assert_allclose(scores.detach(), model.predict(cases), atol=1e-5)
    assert attention[0].tolist() == pytest.approx([*model.attention(cases[0]), 0, 0, 0], abs=1e-5)


def test_a_patients_slides_count_as_one_in_any_order(marked, tmp_path):
    model, (views, tables) = briefly_trained(marked), window_contents(0, windows=5)
    stirred(model.network)
    parts = {"whole": slice(5), "first": slice(2), "second": slice(2, 5)}
    whole, first, second = (write_slide(tmp_path / name, views[part], tables[part]) for name, part in parts.items())
    one, two = Case(windows=(whole,)), Case(windows=(second, first))
    np.testing.assert_allclose(model.predict([two]), model.predict([one]), atol=1e-3)
    np.testing.assert_allclose(model.attention(two), np.roll(model.attention(one), 3), atol=1e-3)
    assert abs(model.predict([Case(windows=(first,))]) - model.predict([one])).max() > 0.01


def test_a_training_sample_keeps_each_windows_views_with_its_own_nuclei(marked):
    reader, case = builder()().reader, Case(windows=marked.cases[12].windows + marked.cases[36].windows)
    whole, sample = reader.whole(case), reader.sample(case, 6, 9, np.random.default_rng(0))
    assert (len(whole), sample.nodes.shape[:2]) == (8, (6, 9))
    for views, nodes in zip(sample.views, sample.nodes, strict=True):
        (own,) = whole.nodes[(whole.views == views).all(axis=(1, 2))]
        assert set(map(bytes, nodes)) <= set(map(bytes, own[own[:, -1] > 0]))


def test_windows_with_no_nucleus_or_one_are_scored(marked, tmp_path):
    model, (views, tables) = briefly_trained(marked), window_contents(0, windows=3, nuclei=0)
    for name, own in {"few": tables, "none": [tables[0]] * 3}.items():
        assert np.isfinite(model.predict([Case(windows=(write_slide(tmp_path / name, views, own),))])).all()


def test_the_stored_sums_give_a_graph_convolution_of_standardised_features():
    nuclei, stream = window_contents(0, windows=1, nuclei=40)[1][0], GraphStream(COMPACT)
    graph = cell_graph(nuclei)
    stream.scaling.fit([graph.features])
    joined = np.eye(40, dtype=np.float32)
    joined[*graph.edges] = 1
    normalised = torch.from_numpy(joined / np.sqrt(np.outer(joined.sum(0), joined.sum(0))))
    expected = stream.convolve(normalised @ stream.scaling(torch.from_numpy(graph.features)))
    sample = torch.from_numpy(node_sample(nuclei)).float()
    assert sample.shape == (NODES_PER_WINDOW, len(NODE_FEATURES) + 1)
    assert not sample[40:].any()
    assert (
        torch.cdist(expected, stream.embed(sample[None, :40], torch.zeros(1, 1))[0], p=torch.inf)
        .min(dim=1)
        .values.max()
        < 0.01
    )


def test_the_alignments_gates_vary_with_the_window_and_its_views_mix():
    alignment, views, values = Alignment(2, 16, COMPACT), torch.randn(50, 2, 16), []
    alignment.phi.register_forward_hook(lambda _, __, output: values.append(output))
    alignment(views)
    alignment(torch.stack([views[:, 0], views[:, 1].flip(0)], dim=1))
    assert values[0].sigmoid().std(dim=0).min() > 0.02
    assert not torch.allclose(values[0][:, 0], values[1][:, 0], atol=1e-3)


@pytest.mark.parametrize(("balance", "hears_geometry"), [(0.5, True), (30.0, False)])
def test_geometry_enters_the_view_stream_as_far_as_its_balance_allows(balance, hears_geometry):
    fusion, present = stirred(GuidedFusion(COMPACT)), torch.ones(1, 3, dtype=torch.bool)
    nn.init.constant_(fusion.balance, balance)
    views, *graphs = torch.randn(3, 1, 3, COMPACT.width)
    first, second = (fusion([views, each], present)[0] for each in graphs)
    assert torch.allclose(first, second, atol=1e-4) != hears_geometry


def test_the_paper_preset_has_the_published_sizes_and_optimiser():
    with torch.device("meta"):
        network = ArgusNetwork(1024, 3, SIZES["paper"], ArgusSettings())
    block = 12 * 768**2 + 13 * 768  # a standard transformer layer, whose feed-forward is four times as wide
    modules = network.layers, network.fusion, network.head
    assert [sum(each.numel() for each in module.parameters()) for module in modules] == [block, 2 * block + 2, 3 * 769]
    alignment, schedule = network.views.join, builder(preset="paper")().schedule
    mixers = alignment.mix_tokens[0], alignment.mix_channels[1][0]
    assert [layer.weight.shape for layer in mixers] == [(256, 2), (768, 1024)]
    assert network.layers[0].heads == 4
    assert (schedule.optimiser, schedule.learning_rate, schedule.weight_decay) == ("AdamW", 2e-5, 1e-3)
    assert schedule.patients_per_batch == 10


def test_chunks_of_windows_give_the_same_scores_and_gradients(marked):
    model, results = briefly_trained(marked), []
    network, batch = stirred(model.network).train(), [model.reader.whole(case) for case in marked.cases[:48:12]]
    network.dropout.p = network.jitter = 0
    for network.chunk_windows in (1000, 3):
        scores = network(batch)[0]
        results.append([scores, *torch.autograd.grad(scores[:, 0].sum(), list(network.parameters()))])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "settings", [{}, {"preset": "paper"}, {"argus": {"views": ()}}, {"argus": {"views": ["meso"]}}]
)
def test_a_stored_model_predicts_the_same(marked, settings):
    model, loaded = briefly_trained(marked, **settings), builder(**settings)()
    loaded.load(model.save())
    np.testing.assert_array_equal(loaded.predict(marked.cases[:3]), model.predict(marked.cases[:3]))


def test_the_seed_alone_decides_the_training(marked):
    first, again, other = (briefly_trained(marked, seed=seed).predict(marked.cases[:3]) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert not np.allclose(first, other)


def test_what_does_not_fit_in_memory_comes_back_the_same_from_disk(marked, monkeypatch):
    monkeypatch.setattr(cache, "MEMORY_BYTES", 0)
    slides = [replace(case.windows[0]) for case in marked.cases[:24:12]]
    for slide in [*slides, *slides]:
        kept = cache.derived(slide, node_samples)
        assert isinstance(kept, np.memmap)
        np.testing.assert_array_equal(kept, node_samples(slide))


def test_a_model_without_views_or_graphs_is_refused():
    with pytest.raises(InputError, match="nothing to look at"):
        builder("argus-a", argus={"views": ()})()


def test_a_class_of_one_in_twelve_is_called_and_attention_finds_the_marked_window(marked):
    test, fold = held_out(marked, TWO_CLASSES)
    calls = fold.scale.explained(fold.predict(test.cases))["predicted"].to_numpy() == "ICC"
    assert balanced_accuracy(TWO_CLASSES.codes(test.outcomes), np.eye(2)[calls.astype(int)]) > 0.95
    attention = [np.mean([member.attention(case) for member in fold.members], axis=0) for case in test.cases]
    assert np.mean([each.argmax() == len(each) - 1 for each in attention]) > 0.9


def test_cell_graphs_alone_tell_three_arrangements_apart(arranged):
    task = Subtype(("ducts", "nests", "plates"))
    test, fold = held_out(arranged, task, argus={"views": ()})
    assert auc(task.codes(test.outcomes), fold.predict(test.cases).to_numpy()) > 0.9


def test_survival_is_learnt_from_the_same_windows(arranged):
    months = arranged.outcomes["label"].map({"ducts": 10, "plates": 30, "nests": 90})
    test, fold = held_out(replace(arranged, outcomes=pd.DataFrame({"time_months": months, "event": 1})), Survival())
    assert c_index(test.outcomes["time_months"], test.outcomes["event"], fold.predict(test.cases)["risk"]) > 0.8
