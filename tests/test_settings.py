from pathlib import Path

import pytest

from hepascope.errors import InputError
from hepascope.settings import resolve_settings


def test_later_layers_win_and_tables_merge():
    settings = resolve_settings(
        {"slides": "a", "folds": 3, "tiles": {"mpp": 1.0}}, {"folds": None, "seed": 4, "tiles": {"size_px": 150}}
    )
    assert (settings.folds, settings.seed, settings.tiles.mpp, settings.tiles.size_px) == (3, 4, 1.0, 150)
    assert settings.slides == Path.cwd() / "a"


@pytest.mark.parametrize("typed", ["linear,abmil", " Linear , ABMIL,", ["linear", "abmil", "linear"]])
def test_lists_of_names_are_taken_as_typed(typed):
    assert resolve_settings({"slides": "a", "models": typed}).models == ("linear", "abmil")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"fold": 3}, "no setting 'fold'. Did you mean 'folds'"),
        ({"training": {"epochs": 3}}, "Did you mean 'training.max_epochs'"),
        ({"folds": 1}, "folds cannot be 1"),
        ({"scheduler": "a:1", "device": "cuda"}, r"'a:1'\. Leave out --device"),
        ({"task": "grade"}, "'survival' or 'subtype'"),
        ({"tiles": {"size": 3}}, "no setting 'tiles.size'"),
        ({"slide_mpp": float("nan")}, "slide_mpp cannot be nan"),
    ],
)
def test_a_wrong_setting_is_named(keys, message):
    with pytest.raises(InputError, match=message):
        resolve_settings({"slides": "a"}, keys)
