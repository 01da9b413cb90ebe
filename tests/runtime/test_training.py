from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from hepascope.errors import InputError
from hepascope.runtime.training import Schedule, train_network


def test_training_stops_after_patience_and_rewinds_to_the_best_epoch():
    network, losses, weights = nn.Linear(1, 1, bias=False), iter([3.0, 1.0, 2.0, 2.0, 0.0]), []

    def validation_loss():
        weights.append(network.weight.item())
        return torch.tensor(next(losses))

    train_network(network, lambda: [network.weight.sum()], validation_loss, Schedule(patience=2))
    assert len(set(weights)) == 4
    assert network.weight.item() == weights[1]


def test_divergence_is_an_error_and_not_a_model():
    network = nn.Linear(1, 1)
    with pytest.raises(InputError, match="learning_rate"):
        train_network(network, lambda: [], lambda: torch.tensor(float("nan")), Schedule())


def steps_taken(schedule):
    """Under a constant gradient, each of Adam's steps is as long as the learning rate."""
    network, weights = nn.Linear(1, 1, bias=False).double(), []

    def validation_loss():
        weights.append(network.weight.item())
        return torch.tensor(1.0)

    train_network(network, lambda: [network.weight.sum()], validation_loss, replace(schedule, weight_decay=0))
    return -np.diff(weights)


def test_training_does_not_stop_before_its_least_epochs():
    assert len(steps_taken(Schedule(patience=2, least_epochs=9))) == 9 - 1


def test_the_learning_rate_falls_in_steps_or_on_a_cosine_to_its_floor():
    plain = Schedule(max_epochs=120, patience=120, learning_rate=1)
    stepped = steps_taken(replace(plain, decay="steps"))
    np.testing.assert_allclose(stepped[[18, 19, 98, 99]], [1, 0.1, 0.1, 0.01], rtol=1e-5)
    cosine = steps_taken(replace(plain, decay="cosine", least_learning_rate=0.2))
    np.testing.assert_allclose(cosine[[59, -1]], [0.6, 0.2], atol=1e-3)


def test_lookahead_goes_half_way_back_at_every_sixth_step():
    steps = steps_taken(Schedule(max_epochs=12, patience=12, learning_rate=1, lookahead=True))
    np.testing.assert_allclose(steps, [1, 1, 1, 1, 1 - 3, 1, 1, 1, 1, 1, 1 - 3], rtol=1e-5)
