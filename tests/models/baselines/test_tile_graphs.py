from dataclasses import replace

import numpy as np
import pytest
import torch

from hepascope.errors import InputError
from hepascope.models.baselines import tile_graphs
from hepascope.models.baselines.gtmil import pooling_losses
from hepascope.models.baselines.patch_gcn import GraphConvolution
from hepascope.models.baselines.tile_graphs import tile_edges

same = torch.testing.assert_close
SQUARE = np.column_stack(np.divmod(np.arange(3600), 60))


def pairs(edges):
    return set(map(tuple, edges.T.tolist()))


def test_a_tile_points_to_its_eight_nearest_however_far(slide, batch_of):
    xy = np.random.default_rng(0).uniform(0, 1e5, (40, 2))
    nearest = np.linalg.norm(xy[:, None] - xy, axis=2).argsort(1)[:, 1:9]
    expected = {(tile, other) for tile in range(40) for other in nearest[tile]}
    assert pairs(tile_edges(batch_of(slide(40, xy)), touching=False)) == expected


@pytest.mark.parametrize("step", [1, 112.3, 448])
def test_touching_tiles_are_linked_both_ways_in_any_unit(slide, batch_of, step):
    grid = np.vstack([SQUARE[:180][np.random.default_rng(0).random(180) < 0.7], [[9, 9]]])
    expected = pairs(np.stack(np.nonzero(abs(grid[:, None] - grid).max(2) == 1)))
    assert pairs(tile_edges(batch_of(slide(len(grid), (step * grid).round())), touching=True)) == expected


@pytest.mark.parametrize("touching", [False, True])
def test_slides_of_one_patient_are_never_linked(slide, batch_of, touching):
    edges = tile_edges(batch_of((slide(3), slide(1), slide(20)), 5), touching=touching)
    slides = np.repeat(range(4), [3, 1, 20, 5])[edges.numpy()]
    assert (slides[0] == slides[1]).all()
    assert set(slides[0]) == {0, 2, 3}


@pytest.mark.parametrize("touching", [False, True])
def test_a_capped_bag_keeps_the_slides_own_edges_and_most_neighbours(model_of, slide, batch_of, touching):
    whole = batch_of((slide(3600, SQUARE), slide(2), slide(3600, SQUARE)))
    edges, random, slides = pairs(tile_edges(whole, touching=touching)), np.random.default_rng(0), set()
    for _ in range(3):
        rows = model_of("patch-gcn").sample_rows(whole.cases[0], 512, random)
        kept, chosen = pairs(rows[tile_edges(replace(whole, rows=[rows]), touching=touching)]), set(rows)
        assert kept == {edge for edge in edges if chosen.issuperset(edge)}
        assert 256 < len(rows) <= 512
        assert len(kept) > 6.5 * len(rows)
        slides |= set(rows > 3600)
    assert slides == {False, True}


def test_placeholder_coordinates_are_refused(slide, batch_of):
    with pytest.raises(InputError, match="lacks the position"):
        tile_edges(batch_of(slide(5, np.zeros((5, 2)))), touching=False)


def test_patch_gcn_weighs_incoming_messages_by_a_softmax_in_each_channel():
    convolution, tiles = GraphConvolution(4), torch.randn(4, 4) * torch.tensor([1, 1, 1, 1e4])
    convolution.sharpness.data.fill_(2)
    messages = tiles[1:].relu() + 1e-7
    added = torch.zeros(4, 4)
    added[0] = ((2 * messages).softmax(0) * messages).sum(0)
    same(convolution(tiles, torch.tensor([[1, 2, 3], [0, 0, 0]])), convolution.update(tiles + added))


def test_patch_gcn_pools_all_of_its_layers_side_by_side(model_of, batch_of):
    network, batch = model_of("patch-gcn").build(8).eval(), batch_of(20)
    edges, embedded = tile_edges(batch, touching=False), network.embed(batch.features())
    first = network.first(embedded, edges)
    second = first + network.norms[0](network.later[0](first, edges)).relu()
    third = second + network.norms[1](network.later[1](second, edges)).relu()
    tiles = network.join(torch.cat([embedded, first, second, third], dim=1))
    same(network(embedded, batch), network.head(network.attend(tiles).softmax(0).T @ tiles))


def test_gtmil_sums_touching_tiles_and_gives_its_transformer_their_clusters(model_of, batch_of):
    network, batch, adjacency = model_of("gtmil").build(8).eval(), batch_of(20), torch.eye(20)
    adjacency[tuple(tile_edges(batch, touching=True))] = 1
    embedded = network.embed(batch.features())
    summed = adjacency @ embedded + network.bias
    tiles = network.norm(summed / summed.norm(dim=1, keepdim=True))
    tokens = torch.cat([network.class_token[None], network.assign(tiles).softmax(1).T @ tiles])
    same(network(embedded, batch), network.head(network.blocks(tokens[None])[:, 0]))


def test_gtmils_pooling_losses_equal_their_dense_formulas(batch_of):
    batch, shares = batch_of(20, 1), torch.randn(21, 4).softmax(1)
    edges, adjacency, own = tile_edges(batch, touching=True), torch.zeros(20, 20), shares[:20]
    adjacency[tuple(edges)] = 1
    cut, overlap = pooling_losses(shares, edges, batch)
    same(cut[0], -(own.T @ adjacency @ own).trace() / (own.T @ adjacency.sum(1).diag() @ own).trace())
    same(overlap[0], (own.T @ own / (own.T @ own).norm() - torch.eye(4) / 2).norm())
    assert cut[1] == 0


def test_gtmil_trains_on_both_pooling_losses(model_of, batch_of, two_classes, targets_of):
    network, batch, targets = model_of("gtmil").build(8), batch_of(20, 9), targets_of("ab")
    edges = tile_edges(batch, touching=True)
    scores, shares = network.clustered(network.embed(batch.features()), edges, batch)
    expected = two_classes.loss(scores, targets) + sum(pooling_losses(shares, edges, batch)).mean()
    same(network.loss(batch.features(), batch, two_classes, targets), expected)


@pytest.mark.parametrize("name", ["patch-gcn", "gtmil"])
def test_scores_follow_the_layout_and_not_the_memory_limit(model_of, slide, batch_of, monkeypatch, name):
    network, batch = model_of(name).build(8).double().eval(), batch_of(slide(200, SQUARE[:200]))
    embedded = network.embed(batch.features().double())
    scores, shuffled = network(embedded, batch), np.random.default_rng(0).permutation(SQUARE[:200])
    assert (network(embedded, batch_of(slide(200, shuffled))) - scores).abs().max() > 1e-6
    monkeypatch.setattr(tile_graphs, "EDGE_VALUES", 5000)
    same(network(embedded, batch), scores)
