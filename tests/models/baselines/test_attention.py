"""What sets each network apart, against its formulas worked one bag at a time."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn import functional

from hepascope.models.baselines.acmil import branch_likeness, mask_top
from hepascope.models.baselines.clam import select_instances
from hepascope.models.baselines.ibmil import Dictionary
from hepascope.models.baselines.mhim import hard_tiles
from hepascope.models.cases import Case, Labelled
from hepascope.models.tasks import Survival

same = torch.testing.assert_close


def test_abmil_pools_embeddings_by_gated_attention(model_of, batch_of):
    network, batch = model_of("abmil").build(8).eval(), batch_of(9)
    embedded = network.embed(batch.features())
    value, gate = network.attend.value_and_gate(embedded).chunk(2, dim=1)
    weights = network.attend.score(value.tanh() * gate.sigmoid()).softmax(0)
    same(network(embedded, batch), network.head(weights.T @ embedded))


@pytest.mark.parametrize(("is_rounded", "error"), [(False, 1e-5), (True, 0.1)])
def test_abmils_training_step_has_the_gradient_of_its_layers(model_of, batch_of, two_classes, is_rounded, error):
    torch.manual_seed(0)
    network, batch = model_of("abmil").build(8).eval(), batch_of(150, 1, 9)
    network.attend.score.weight.data *= 5
    tiles, targets = batch.features(), torch.tensor([[0, 1.0], [1, 1], [1, 1]])
    *weights, _ = [*network.embed.parameters(), *network.attend.parameters()]
    expected = torch.autograd.grad(two_classes.loss(network(network.embed(tiles), batch), targets), weights)
    network.attend.value_and_gate.is_rounded = is_rounded
    for found, wanted in zip(
        torch.autograd.grad(network.loss(tiles, batch, two_classes, targets), weights), expected, strict=True
    ):
        assert (found - wanted).norm() < error * wanted.norm()


def test_dsmil_attends_by_likeness_to_each_critical_tile_and_trains_both_streams(model_of, batch_of, two_classes):
    network, batch = model_of("dsmil", preset="paper").build(8), batch_of(9)
    tiles, truth = batch.features(), torch.tensor([0.0, 1.0])
    highest, critical = network.tile_head(tiles).max(0)
    queries = network.query(tiles)
    logits = network.head(((queries[critical] @ queries.T / 128**0.5).softmax(1) @ tiles).flatten())
    same(network(tiles, batch)[0].softmax(0), logits.sigmoid() / logits.sigmoid().sum())
    expected = sum(functional.binary_cross_entropy_with_logits(each, truth) for each in (logits, highest)) / 2
    same(network.loss(tiles, batch, two_classes, torch.tensor([[1.0, 1.0]])), expected)


@pytest.mark.parametrize("name", ["clam-sb", "clam-mb"])
def test_clam_adds_the_clustering_loss_of_its_own_and_the_other_class(model_of, batch_of, two_classes, name):
    network, batch = model_of(name).build(8).eval(), batch_of(20)
    embedded, targets = network.embed(batch.features()), torch.tensor([[1.0, 1.0]])
    order = network.attend(embedded).argsort(0, descending=True).expand(-1, 2)
    logits = network.instance_heads(embedded).view(20, 2, 2)

    def svm(tiles, head, label):
        own = logits[tiles, head]
        return (own + 1 - torch.eye(2)[label] - own[:, label, None]).logsumexp(1).mean()

    clustering = (svm(order[:8, 1], 1, 1) + svm(order[-8:, 1], 1, 0)) / 2 + svm(order[:8, 0], 0, 0)
    expected = 0.7 * two_classes.loss(network(embedded, batch), targets) + 0.3 * clustering / 2
    same(network.loss(batch.features(), batch, two_classes, targets), expected)


def test_clam_never_gives_a_tile_both_labels_however_small_its_bag(batch_of, targets_of):
    batch = batch_of(1, 5, 40)
    instances = select_instances(batch.by_bag(torch.zeros(46, 1)), batch, targets_of("aab"), 2)
    found = set(zip(instances.tiles.tolist(), instances.heads.tolist(), instances.labels.tolist(), strict=True))
    assert {row for row in found if row[0] < 6} == {(1, 0, 1), (2, 0, 1), (4, 0, 0), (5, 0, 0), (1, 1, 0), (2, 1, 0)}
    assert len(found) == 6 + 24


def test_each_class_of_clam_mb_has_its_own_attention_and_head(model_of, batch_of):
    network, batch = model_of("clam-mb").build(8).eval(), batch_of(9)
    embedded = network.embed(batch.features())
    pooled = network.attend(embedded).softmax(0).T @ embedded
    same(network(embedded, batch)[0], torch.cat([network.head.heads[code](pooled[code]) for code in (0, 1)]))


def test_clam_does_not_cluster_without_classes_or_when_told_not_to(model_of):
    assert model_of("clam-mb", Survival()).build(8).instance_heads is None
    assert model_of("clam").build(8).instance_heads is None


def test_acmil_hides_six_of_each_branchs_top_ten_at_random(batch_of):
    attention = batch_of(30, 4, 1).by_bag(torch.arange(35.0, 0, -1)[:, None].expand(-1, 5))
    hidden = mask_top(attention) != attention
    assert hidden.sum(-1).tolist() == [[6] * 5, [2] * 5, [0] * 5]
    assert not hidden[..., 10:].any()
    assert len(hidden[0].unique(dim=0)) > 1


def test_acmil_adds_its_branches_losses_and_their_likeness(model_of, batch_of, two_classes, targets_of):
    same(branch_likeness(torch.stack([torch.zeros(5, 5), torch.eye(5).log()])), torch.tensor([1.0, 0.0]))
    network, batch, targets = model_of("acmil").build(8), batch_of(1, 1), targets_of("ab")
    embedded = network.embed(batch.features())  # every branch pools a bag of one tile alike
    losses = [two_classes.loss(head(embedded), targets) for head in (network.head, *network.branch_heads.heads)]
    same(network.loss(batch.features(), batch, two_classes, targets), losses[0] + sum(losses[1:]) / 5 + 1)


def test_acmil_predicts_from_the_mean_of_its_branches_with_no_tile_hidden(model_of, batch_of):
    network, batch = model_of("acmil").build(8).eval(), batch_of(30)
    embedded = network.embed(batch.features())
    same(network(embedded, batch)[0], network.head(network.attend(embedded).softmax(0).mean(1) @ embedded))


def test_ibmils_prototypes_group_by_direction_and_keep_their_length():
    dictionary = Dictionary(2, 4)
    dictionary.fill(torch.tensor([[1.0, 0], [9, 0], [0, 1], [0, 3]]))
    assert sorted(dictionary.prototypes[dictionary.is_filled].tolist()) == [[0, 2], [5, 0]]
    mixed = dictionary(torch.randn(3, 2))[:, 2:]
    same(mixed @ torch.tensor([1 / 5, 1 / 2]), torch.ones(3))  # empty places in the dictionary get no attention


def test_ibmil_trains_twice_and_knows_only_its_training_patients(model_of, batch_of):
    train, validation = batch_of(1, 1, 1, 1), batch_of(3, 3)
    model, outcomes = model_of("ibmil", training={"max_epochs": 2}), pd.DataFrame({"label": list("abab")})
    model.fit(Labelled(train.cases, outcomes), Labelled(validation.cases, outcomes[:2]), seed=0)
    saved = model.save()
    prototypes = saved["network.adjust.prototypes"][saved["network.adjust.is_filled"]]
    same(prototypes.unique(dim=0), model.network.scaled(train.features()).unique(dim=0))
    (first, _), (second, _) = model.stages(8, [train])
    assert not torch.equal(first.attend[0].weight, second.attend[0].weight)


def test_mhim_hides_the_most_and_least_attended_tiles_and_leaves_one(batch_of):
    batch = batch_of(1000, 1, 2)
    kept = hard_tiles(batch.by_bag(torch.arange(1003.0)[:, None])[:, 0], batch, most_share=0.02)
    assert not kept[:200].any()
    assert not kept[980:1000].any()
    assert 0.27 < kept[200:980].float().mean() < 0.33
    assert batch.where(kept).sizes[1:] == [1, 1]


def test_mhims_student_takes_the_first_layer_and_its_teacher_follows(model_of, batch_of, two_classes, targets_of):
    batch, targets = batch_of(1, 1), targets_of("ab")
    (teacher, _), (student, lesson) = model_of("mhim-mil").stages(8, [batch] * 1000)
    assert torch.equal(student.embed[0].weight, teacher.embed[0].weight)
    embedded, head = teacher.eval().embed(batch.features()), teacher.head.weight.clone()
    assert not torch.equal(student.eval().head.weight, head)
    consistency = -((embedded / 0.1).softmax(1) * embedded.log_softmax(1)).sum(1).mean()
    loss = lesson(batch.features(), batch, two_classes, targets)
    same(loss, two_classes.loss(student.head(embedded), targets) + consistency / 2)
    loss.backward()
    assert all(weights.grad is None for weights in teacher.parameters())
    lesson(batch.features(), batch, two_classes, targets)
    same(teacher.head.weight, head + (1 - 0.9999**2) * (student.head.weight - head), atol=1e-7, rtol=0)


def nystrom(layer, tokens):
    count, width = tokens.shape
    padded = functional.pad(layer.norm(tokens), (0, 0, -count % layer.landmarks, 0))
    q, k, v = (each.view(len(padded), layer.heads, -1).transpose(0, 1) for each in layer.project(padded).chunk(3, 1))
    q = q / math.sqrt(width / layer.heads)
    mean_q, mean_k = (torch.stack([part.mean(1) for part in each.chunk(layer.landmarks, 1)], 1) for each in (q, k))
    f, a, b = ((left @ right.mT).softmax(-1) for left, right in ((q, mean_k), (mean_q, mean_k), (mean_q, k)))
    z, eye = a.mT / (a.sum(-1).max() * a.sum(-2).max()), torch.eye(layer.landmarks)
    for _ in range(6):
        z = z @ (13 * eye - a @ z @ (15 * eye - a @ z @ (7 * eye - a @ z))) / 4
    filtered = layer.value_filter(functional.pad(v.permute(2, 0, 1), (16, 16))).permute(1, 2, 0)
    return tokens + layer.out(((f @ z) @ (b @ v) + filtered).transpose(0, 1).flatten(1))[-count:]


@pytest.mark.parametrize("tiles", [1, 2, 16, 70, 300])
def test_transmil_equals_its_plain_formulas(model_of, batch_of, tiles):
    network, batch = model_of("transmil").build(8).double().eval(), batch_of(tiles)
    embedded, side = network.embed(batch.features().double()), math.ceil(math.sqrt(tiles))
    tokens = nystrom(network.first, torch.cat([network.class_token[None], embedded, embedded[: side**2 - tiles]]))
    square = tokens[1:].T.reshape(-1, side, side)
    square = square + sum(
        each(functional.pad(square, 4 * [each.kernel_size[0] // 2])) for each in network.positions.filters
    )
    tokens = nystrom(network.second, torch.cat([tokens[:1], square.flatten(1).T]))
    same(network(embedded, batch), network.head(tokens[:1]))


def test_deepsurv_sees_only_the_mean_of_a_patients_tiles(model_of, batch_of, slide):
    model, bags = model_of("deepsurv", Survival(), training={"max_epochs": 2}), (slide(3), slide(9))
    patients = Labelled(batch_of(*[5] * 8).cases, pd.DataFrame({"time_months": range(1, 9), "event": True}))
    model.fit(patients, patients, seed=0)
    same(
        model.network.scaled(torch.tensor(np.array([case.mean for case in patients.cases]))).std(0, correction=0),
        torch.ones(8).double(),
    )
    mean = Case(bags).tiles().mean(0)
    of_slides, of_mean = model.predict([Case(bags), Case((replace(bags[0], mean=mean, kept=None),))])
    np.testing.assert_allclose(of_slides, of_mean, atol=1e-6)
