import json
import shutil

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import transformers

from hepascope.errors import InputError
from hepascope.features import encoders
from hepascope.features.catalogue import ENCODERS
from hepascope.features.encoders import encoder_files, pin_encoder
from hepascope.features.networks import load_network, timm_architecture
from hepascope.features.space import encoder_identity
from hepascope.runtime.inference import Engine

TILES = np.random.default_rng(0).integers(0, 256, (2, 224, 224, 3), dtype=np.uint8)
# Millions of parameters and values per tile, as the publishers give them.
PUBLISHED = {
    "kaiko-vits16": (22, 384),
    "kaiko-vits8": (22, 384),
    "kaiko-vitb16": (86, 768),
    "kaiko-vitb8": (86, 768),
    "kaiko-vitl14": (304, 1024),
    "uni": (303, 1024),
    "uni2-h": (681, 1536),
    "virchow2": (631, 2560),
    "h-optimus-0": (1135, 1536),
    "h-optimus-1": (1135, 1536),
    "h0-mini": (86, 768),
    "lunit-vits16": (22, 384),
    "lunit-vits8": (22, 384),
    "resnet18": (11, 512),
    "resnet50": (24, 2048),
}


def encode(encoder, folder=None):
    return Engine(load_network(encoder, folder), torch.device("cpu"))(TILES)


def normalised(encoder):
    return torch.tensor((TILES / 255 - encoder.mean) / encoder.std, dtype=torch.float32).permute(0, 3, 1, 2)


def assert_same_features(ours, reference):
    # The engine may compute in half precision, within its stated cosine.
    assert ours.shape == reference.shape
    assert torch.cosine_similarity(torch.tensor(ours), reference).min() > 0.999


@pytest.mark.parametrize("name", [name for name, row in ENCODERS.items() if row.library == "timm"])
def test_a_timm_row_has_its_published_size_and_loads_a_checkpoint_of_its_layout(name, tmp_path, monkeypatch):
    row, (millions, width) = ENCODERS[name], PUBLISHED[name]
    with torch.device("meta"):
        assert round(sum(weights.numel() for weights in timm_architecture(row).parameters()) / 1e6) == millions

    is_vit = row.architecture.startswith("vit")
    if is_vit:  # one block has every kind of weight, at a fortieth of the size
        row = row.model_copy(update={"options": row.options | {"depth": 1}})
        monkeypatch.setitem(ENCODERS, name, row)
    reference = timm_architecture(row).eval()
    save = torch.save if row.files[0].endswith(".bin") else safetensors.torch.save_file
    save(reference.state_dict(), tmp_path / row.files[0])
    with torch.no_grad():
        expected = reference.forward_features(normalised(row))
    if name == "virchow2":
        expected = torch.cat([expected[:, 0], expected[:, 5:].mean(1)], dim=1)
    else:
        expected = expected[:, 0] if is_vit else expected.mean((2, 3))
    assert expected.shape[1] == width
    assert_same_features(encode(pin_encoder(name, tmp_path), tmp_path), expected)


@pytest.mark.parametrize(
    ("name", "build", "copies"),
    [
        ("phikon", lambda size: transformers.ViTModel(transformers.ViTConfig(**size), add_pooling_layer=False), 1),
        ("phikon-v2", lambda size: transformers.Dinov2Model(transformers.Dinov2Config(patch_size=16, **size)), 1),
        ("midnight", lambda size: transformers.Dinov2Model(transformers.Dinov2Config(use_swiglu_ffn=True, **size)), 2),
    ],
)
def test_a_transformers_row_loads_a_checkpoint_of_its_layout(name, build, copies, tmp_path):
    reference = build({"hidden_size": 48, "num_hidden_layers": 1, "num_attention_heads": 2}).eval()
    reference.save_pretrained(tmp_path)
    with torch.no_grad():
        tokens = reference(normalised(ENCODERS[name])).last_hidden_state
    expected = torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)][:copies], dim=1)
    assert_same_features(encode(pin_encoder(name, tmp_path), tmp_path), expected)


def test_real_dinov2_matches_its_publishers_pipeline_by_name_and_from_a_folder(real_encoder, tmp_path):
    encoder = real_encoder("dinov2-small")
    with torch.no_grad():
        expected = transformers.AutoModel.from_pretrained(encoder.hub_id)(normalised(encoder)).pooler_output
    assert_same_features(encode(encoder), expected)

    for file in encoder_files(encoder, None):
        shutil.copy(file, tmp_path)
    (tmp_path / "preprocessor_config.json").write_text(
        json.dumps({"image_mean": encoder.mean, "image_std": encoder.std})
    )
    assert_same_features(encode(pin_encoder(str(tmp_path)), tmp_path), expected)
    assert encoder_identity(pin_encoder("dinov2-small", tmp_path)) == encoder_identity(encoder)


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_real_resnets_match_timm(real_encoder, name):
    encoder = real_encoder(name)
    with torch.no_grad():
        expected = timm.create_model(f"{name}.a1_in1k", pretrained=True, num_classes=0).eval()(normalised(encoder))
    assert_same_features(encode(encoder), expected)


def test_any_timm_folder_is_described_by_its_config(tmp_path):
    reference = timm.create_model("resnet10t").eval()
    safetensors.torch.save_file(reference.state_dict(), tmp_path / "model.safetensors")
    config = {"architecture": "resnet10t", "pretrained_cfg": {"mean": [0.1, 0.2, 0.3], "std": [0.5, 0.5, 0.5]}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    encoder = pin_encoder(str(tmp_path))
    assert (encoder.mean, encoder.pretrained_on_tcga) == ((0.1, 0.2, 0.3), "unknown")
    with torch.no_grad():
        assert_same_features(encode(encoder, tmp_path), reference.forward_features(normalised(encoder)).mean((2, 3)))


def test_weights_that_lack_layers_are_refused_and_not_filled_at_random(tmp_path):
    size = {"hidden_size": 48, "num_attention_heads": 2}
    transformers.Dinov2Model(transformers.Dinov2Config(num_hidden_layers=1, **size)).save_pretrained(tmp_path)
    transformers.Dinov2Config(num_hidden_layers=2, **size).save_pretrained(tmp_path)
    for name in ("phikon-v2", "kaiko-vits16"):
        with pytest.raises(InputError, match="does not fit the architecture"):
            load_network(pin_encoder(name, tmp_path), tmp_path)


def test_other_weights_than_the_pinned_ones_are_refused(tmp_path):
    (tmp_path / "model.safetensors").write_bytes(b"first")
    encoder = pin_encoder("resnet18", tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"second")
    with pytest.raises(InputError, match="not the checkpoint of resnet18"):
        load_network(encoder, tmp_path)


@pytest.mark.parametrize(("reachable", "chosen"), [("", "kaiko-vits16"), ("facebook", "dinov2-small")])
def test_auto_prefers_the_pathology_encoder_if_it_can_be_had(monkeypatch, tmp_path, reachable, chosen):
    def hub_file(repository, filename, flag):
        if not repository.startswith(reachable):
            raise InputError("unreachable")
        (tmp_path / filename).touch()
        return tmp_path / filename

    monkeypatch.setattr(encoders, "hub_file", hub_file)
    assert pin_encoder("auto").name == chosen


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(InputError, match="one of: auto, kaiko-vits16"):
        pin_encoder("virchow9")


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ([], "is not JSON that describes a model"),
        ({"image_mean": 0.5, "image_std": 0.5}, "red, green and blue"),
        ({"architecture": "resnet18", "pretrained_cfg": None}, "red, green and blue"),
        ({"architecture": "resnet18", "mean": [0.5], "std": [0.5]}, "red, green and blue"),
        ({"architecture": None, "mean": [0.5] * 3, "std": [0.5] * 3}, "its architecture"),
        ({"architecture": "resnet18", "mean": [0.5] * 3, "std": [0.5] * 3}, "does not fit the architecture"),
    ],
)
def test_a_folder_with_an_odd_description_or_a_bare_tensor_is_refused(tmp_path, config, message):
    for name in ("config.json", "preprocessor_config.json"):
        (tmp_path / name).write_text(json.dumps(config))
    torch.save(torch.zeros(3), tmp_path / "pytorch_model.bin")
    with pytest.raises(InputError, match=message):
        load_network(pin_encoder(str(tmp_path)), tmp_path)
