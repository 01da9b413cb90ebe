import numpy as np
import pytest
import torch
from torchvision import models

from hepascope.errors import InputError
from hepascope.tissue.deeplab import load_tumour_network


def test_a_checkpoint_of_arguss_segmenter_gives_what_torchvision_gives(tmp_path, monkeypatch):
    monkeypatch.setattr("hepascope.runtime.inference.half_precision", lambda device: None)
    reference = models.segmentation.deeplabv3_resnet50(num_classes=1, weights_backbone=None).eval()
    pixels = np.random.default_rng(0).integers(255, size=(1, 64, 64, 3), dtype=np.uint8)
    with torch.no_grad():
        images = torch.tensor(pixels).permute(0, 3, 1, 2) / 255
        reference.classifier[-1].bias -= reference(images)["out"].median()
        expected = (reference(images)["out"] > 0).reshape(16, 4, 16, 4).float().mean((1, 3))
    torch.save({f"module.{key}": value for key, value in reference.state_dict().items()}, tmp_path / "tumour.pt")
    found = load_tumour_network(tmp_path / "tumour.pt").engine(torch.device("cpu"))(pixels)
    assert 0.4 < expected.mean() < 0.6
    np.testing.assert_allclose(found[0], expected, atol=0.07)


@pytest.mark.parametrize(
    ("content", "cause"),
    [({"backbone.layer4.weight": torch.zeros(1)}, "differs at"), (torch.nn.Conv2d(3, 1, 1), "could run code")],
)
def test_other_checkpoints_are_refused(tmp_path, content, cause):
    torch.save(content, tmp_path / "other.pt")
    with pytest.raises(InputError, match=cause):
        load_tumour_network(tmp_path / "other.pt")
