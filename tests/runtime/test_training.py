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
