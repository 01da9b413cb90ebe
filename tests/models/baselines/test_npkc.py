from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from argus_cohorts import scattered, write_slide

from hepascope.models.baselines.clam import select_instances
from hepascope.models.baselines.npkc import MEASURES, NODES, central_graph, graphs_of
from hepascope.models.batches import Batch
from hepascope.models.cases import Case, Labelled
from hepascope.models.recipes import Recipe
from hepascope.models.tasks import Subtype, Survival
from hepascope.settings import ModelSettings
from hepascope.slides.windows import WINDOW_UM, window_at

CPU = torch.device("cpu")
NUCLEI = [[0], [1, 200], [0, 3, 70, 90, 20], [40, 40, 40]]  # in each window of each slide


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("windows"), np.random.default_rng(0)
    slides = [
        write_slide(folder / f"{number}", random.normal(size=(len(own), 16)), [scattered(random, n) for n in own])
        for number, own in enumerate(NUCLEI)
    ]
    return [Case(bags=(slide.views,), windows=(slide,)) for slide in slides] + [
        Case(bags=tuple(slide.views for slide in slides[1:3]), windows=tuple(slides[1:3]))
    ]


def test_its_size_is_clams_and_the_nuclei_branchs(model_of):
    size = sum(weights.numel() for weights in model_of("npkc-mil", preset="paper").build(1024).parameters())
    assert size == 790_791 + (25 * 64 + 64) + (64 * 64 + 64) + 2 * (576 * 2 + 2) == 798_923


def test_a_graph_joins_the_central_nuclei_to_their_five_nearest():
    nuclei = scattered(np.random.default_rng(0), 500)
    central = nuclei.iloc[np.hypot(nuclei["x_um"] - WINDOW_UM / 2, nuclei["y_um"] - WINDOW_UM / 2).argsort()[:NODES]]
    xy_um, joined = central[["x_um", "y_um"]].to_numpy(), np.zeros((NODES, NODES))
    np.put_along_axis(joined, np.linalg.norm(xy_um[:, None] - xy_um, axis=2).argsort(1)[:, :6], 1, axis=1)
    joined = np.maximum(joined, joined.T)
    graph = central_graph(nuclei, window_at(0, 0))
    np.testing.assert_allclose(graph[:, 0], central[MEASURES[0]], rtol=1e-3)
    np.testing.assert_allclose(graph[:, -NODES:], joined / np.sqrt(np.outer(joined.sum(0), joined.sum(0))), rtol=1e-3)


def test_each_selected_window_is_judged_with_its_own_graph_and_teaches_the_first_layer(
    model_of, cases, two_classes, targets_of
):
    model, targets = model_of("npkc-mil"), targets_of("ababa")
    network, batch = model.build(8).eval(), Batch.whole([model.seen(case) for case in cases], CPU)
    embedded, counts = network.embed(batch.features()), [min(count, NODES) for own in NUCLEI for count in own]
    graphs = torch.from_numpy(np.concatenate(list(map(graphs_of, batch.cases, batch.rows, strict=True)))).float()
    assert graphs.any(dim=2).sum(1).tolist() == counts + counts[1:8]

    def convolved(graph):
        graph = graph[graph.any(dim=1)]
        adjacency, (first, second) = graph[:, -NODES:][:, : len(graph)], network.nuclei.layers
        return second(adjacency @ first(adjacency @ graph[:, :-NODES]).relu()).relu().sum(0) / max(len(graph), 1)

    scores, attention = network.attended(embedded, batch)
    instances = select_instances(attention, batch, targets, 2)
    joined = torch.cat([embedded, torch.stack(list(map(convolved, graphs)))], dim=1)
    of_patches = instances.loss(network.instance_heads(embedded)[instances.tiles])
    of_nuclei = instances.loss(network.nuclei_heads(joined)[instances.tiles])
    expected = 0.7 * two_classes.loss(scores, targets) + 0.2 * of_patches + 0.1 * of_nuclei
    loss, first = network.loss(batch.features(), batch, two_classes, targets), network.embed[0].weight
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(
        torch.autograd.grad(loss, first), torch.autograd.grad(expected, first, retain_graph=True)
    )
    assert torch.autograd.grad(of_nuclei, first)[0].any()


def test_it_reads_the_studys_view_of_the_windows_or_else_the_meso_view(model_of, cases):
    model, (bag,) = model_of("npkc-mil"), cases[2].bags
    np.testing.assert_array_equal(model.seen(cases[2]).tiles(), bag.read()[:, 8:])
    both = replace(cases[2], bags=(replace(bag, space=bag.space.model_copy(update={"bag": "both-views"})),))
    assert model.seen(both) is both


@pytest.mark.parametrize("task", [Survival(), Subtype(("a", "b"))], ids=lambda task: task.name)
def test_it_trains_is_saved_and_scores_each_patient_alone_without_nuclei(model_of, cases, task):
    outcomes = {"label": list("ababa")} if task.name == "subtype" else {"time_months": range(1, 6), "event": True}
    patients, model = Labelled(cases, pd.DataFrame(outcomes)), model_of("npkc-mil", task, training={"max_epochs": 2})
    model.fit(patients, patients, seed=0)
    loaded = model_of("npkc-mil", task)
    loaded.load(model.save())
    bare = [replace(case, windows=tuple(replace(own, nuclei_path=None) for own in case.windows)) for case in cases]
    np.testing.assert_array_equal(loaded.predict(bare), model.predict(cases))
    together = model.network(Batch.whole([model.seen(case) for case in cases], CPU))
    np.testing.assert_allclose(together.detach(), model.predict(cases), atol=1e-5)


def test_unlike_argus_it_needs_no_nuclei_of_new_patients():
    npkc, argus, settings = Recipe(name="npkc-mil"), Recipe(name="argus"), ModelSettings()
    assert npkc.needs(settings) == argus.needs_to_predict(settings) == {"views", "graphs"}
    assert npkc.needs_to_predict(settings) == {"views"}
