import cv2
import numpy as np
import pytest
import torch

from hepascope.errors import InputError
from hepascope.nuclei import flows
from hepascope.nuclei.columns import MEASURES
from hepascope.nuclei.compact import CompactNet
from hepascope.nuclei.instances import TYPES
from hepascope.nuclei.segment import find_nuclei, load_segmenter, segment_nuclei
from hepascope.runtime.weights import load_tensors
from hepascope.slides.slide import open_slide

CENTRES_UM = [(15, 14), (45, 20), (22, 40), (60, 42), (68, 42)]  # the last two touch
BLANK = np.full((40, 40, 3), 240, np.uint8)


@pytest.mark.parametrize("mpp", [0.17, 0.25, 0.5, 0.549, 1.0])
def test_discs_are_found_at_their_place_and_size_in_microns(draw, mpp):
    rgb, _ = draw(CENTRES_UM, (85, 58), mpp)
    found = segment_nuclei(rgb, mpp, device="cpu")
    table = found.table.sort_values("x_um")
    assert found.labels.shape == rgb.shape[:2]
    np.testing.assert_allclose(table[["x_um", "y_um"]], sorted(CENTRES_UM), atol=0.8)
    np.testing.assert_allclose(table["diameter_um"], 8, rtol=0.15)
    np.testing.assert_allclose(table["area_um2"], np.bincount(found.labels.ravel())[table.index] * mpp**2)


@pytest.mark.parametrize("shape", [(1, 1), (3, 90), (64, 64)])
@pytest.mark.parametrize("grey", [0, 240, 255])
def test_a_blank_image_gives_an_empty_table(shape, grey):
    found = segment_nuclei(np.full((*shape, 3), grey, np.uint8), 0.25)
    assert found.labels.shape == shape
    assert not found.labels.any()
    assert found.table.empty
    assert list(found.table) == ["x_um", "y_um", "type", *MEASURES]


def test_a_view_of_an_array_gives_what_its_copy_does(draw):
    view = draw(CENTRES_UM, (85, 58))[0].transpose(1, 0, 2)[::-1]
    assert segment_nuclei(view, 0.5).table.equals(segment_nuclei(view.copy(), np.float32(0.5)).table)


@pytest.mark.parametrize(
    ("rgb", "mpp", "message"),
    [
        (BLANK[..., 0], 0.5, r"shape \(40, 40\)"),
        (BLANK.transpose(2, 0, 1), 0.5, "colours last"),
        (BLANK[:0], 0.5, r"shape \(0, 40, 3\)"),
        (BLANK / 255, 0.5, "float64 values. Give uint8"),
        (np.broadcast_to(BLANK[:1, :1], (9000, 9000, 3)), 0.5, "no side may pass 8192"),
        *[(BLANK, mpp, "microns per pixel") for mpp in (0, -0.5, 40, float("nan"), None, "0.5")],
    ],
)
def test_wrong_input_is_named(rgb, mpp, message):
    with pytest.raises(InputError, match=message):
        segment_nuclei(rgb, mpp)


def test_wrong_networks_are_named(tmp_path):
    with pytest.raises(InputError, match="'hovernett' is not 'compact', 'hovernet' or a checkpoint"):
        load_segmenter("hovernett")
    for content in ({"fc.weight": torch.ones(1)}, {"conv0./.weight": torch.ones(1)}, torch.ones(1)):
        torch.save(content, tmp_path / "other.pt")
        with pytest.raises(InputError, match="holds neither"):
            load_segmenter(tmp_path / "other.pt")


def test_the_digest_follows_the_weights_and_not_their_path(tmp_path):
    (tmp_path / "copy.safetensors").write_bytes(flows.WEIGHTS.read_bytes())
    torch.save(CompactNet().state_dict(), tmp_path / "random.pt")
    copy, random = (load_segmenter(tmp_path / name).digest for name in ("copy.safetensors", "random.pt"))
    assert load_segmenter().digest == copy != random
    assert flows.WEIGHTS.stat().st_size < 8e6


def test_folding_the_normalisation_changes_nothing():
    network = CompactNet().eval()
    network.load_state_dict(load_tensors(flows.WEIGHTS))
    rgb = 255 * torch.rand(1, 3, 32, 48, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(network(rgb), network.fold_normalisation()(rgb), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("axes", [(0, 1, 2), (1, 0, 2)])
def test_cutting_up_a_large_image_changes_no_nucleus(draw, monkeypatch, axes):
    rgb = draw([(x_um, 12) for x_um in range(8, 200, 11)], (205, 24))[0].transpose(axes)
    whole = find_nuclei(rgb, 0.5, load_segmenter())
    monkeypatch.setattr(flows, "TILE_PX", 256)
    assert len(whole.types) == 18
    assert (find_nuclei(rgb, 0.5, load_segmenter()).labels != whole.labels).sum() <= 5


def test_flows_part_touching_nuclei_and_drop_doubtful_ones(draw):
    centres_um = np.array([(8, 8), (15, 8), (30, 8)])
    labels = draw(centres_um, (40, 16))[1]
    towards = centres_um[labels - 1] / 0.5 - (np.indices(labels.shape)[::-1].transpose(1, 2, 0) + 0.5)
    maps = np.zeros((7, *labels.shape), np.float32)
    maps[0] = np.array([-5, 5, 5, 0.1])[labels]
    maps[1:3] = (towards / np.sqrt((towards**2).sum(axis=2, keepdims=True) + 1.5**2)).transpose(2, 0, 1)
    maps[3], maps[5] = labels == 1, labels == 2
    found = flows.follow_flows(maps, labels.shape)
    np.testing.assert_array_equal(found.labels, labels * (labels < 3))
    assert [TYPES[code] for code in found.types] == ["epithelial", "stromal"]


def test_real_liver_gives_the_same_nuclei_at_40x_and_20x_and_none_in_fat(real_data):
    with open_slide(real_data / "liver" / "steatosis-40x.tiff") as slide:
        fine = slide.read(1000, 1300, 1200, 0.25)
    coarse = cv2.resize(fine, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    coarse = cv2.imdecode(cv2.imencode(".jpg", coarse, [cv2.IMWRITE_JPEG_QUALITY, 90])[1], cv2.IMREAD_COLOR)
    at_40x, at_20x = (find_nuclei(rgb, mpp, load_segmenter()) for rgb, mpp in ((fine, 0.25), (coarse, 0.5)))
    assert len(at_40x.types) > 100
    assert len(at_20x.types) == pytest.approx(len(at_40x.types), rel=0.03)
    fat = cv2.erode((fine.min(axis=2) > 215).astype(np.uint8), np.ones((15, 15))) > 0
    assert fat.mean() > 0.01
    assert (at_40x.labels[fat] > 0).mean() < 0.005


def test_a_network_named_like_an_unknown_users_home_is_refused():
    with pytest.raises(InputError, match="or a checkpoint file"):
        segment_nuclei(np.zeros((32, 32, 3), np.uint8), 0.5, network="~1")
