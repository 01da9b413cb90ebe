"""Building a pinned encoder as a network from RGB tiles to one vector each."""

from pathlib import Path
from typing import Any

import torch
from torch import nn

from hepascope.errors import InputError
from hepascope.features import tiles
from hepascope.features.catalogue import Encoder
from hepascope.features.encoders import LOCAL_COPY_FLAG, encoder_files
from hepascope.features.stain_texture import StainTexture
from hepascope.runtime.inference import Engine, Run
from hepascope.runtime.weights import load_tensors
from hepascope.store.fingerprint import fingerprint


class TileNetwork(nn.Module):
    """(N, 3, H, W) pixels from 0 to 255 in, (N, D) out."""

    mean: torch.Tensor
    std: torch.Tensor

    def __init__(self, encoder: Encoder, backbone: nn.Module) -> None:
        super().__init__()
        self.encoder, self.backbone = encoder, backbone
        self.register_buffer("mean", 255 * torch.tensor(encoder.mean).view(3, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(encoder.std).view(3, 1, 1))

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        images = (pixels - self.mean) / self.std
        if self.encoder.library == "transformers":
            tokens = self.backbone(pixel_values=images).last_hidden_state
            if tokens.ndim == 4:  # a convolutional model has a map in place of tokens
                return tokens.mean((2, 3))
            leading = 1 + getattr(self.backbone.config, "num_register_tokens", 0)
        elif self.encoder.pooling == "native":
            return self.backbone(images)
        else:
            tokens = self.backbone.forward_features(images)  # type: ignore[operator]
            leading = self.backbone.num_prefix_tokens  # type: ignore[assignment]
        if self.encoder.pooling == "class+mean":
            return torch.cat([tokens[:, 0], tokens[:, leading:].mean(1)], dim=1)
        return tokens[:, 0]


def tile_engine(encoder: Encoder, folder: Path | None, device: torch.device, side_px: int) -> Run:
    """From (N, side, side, 3) uint8 tiles to (N, D) features, in the fastest way that keeps them the same."""
    if device.type != "cpu" or encoder.library == "built-in":
        return Engine(load_network(encoder, folder), device)
    from hepascope.runtime.compiled import CompiledEngine

    encoder_files(encoder, folder)  # what was once compiled does not stand in for weights that are missing or wrong
    identity = fingerprint(encoder, tiles.STEP_VERSION)
    return CompiledEngine(lambda: load_network(encoder, folder), identity, side_px)


def load_network(encoder: Encoder, folder: Path | None) -> nn.Module:
    if encoder.library == "built-in":
        return StainTexture()
    weights = encoder_files(encoder, folder)[0]
    try:
        backbone = _load_timm(encoder, weights) if encoder.library == "timm" else _load_transformers(weights.parent)
    except (RuntimeError, TypeError, ValueError, OSError, AttributeError) as error:
        raise InputError(
            f"{weights} does not fit the architecture of {encoder.name} ({' '.join(str(error).split())[:300]}). "
            f"For a copy of a listed encoder, give --encoder NAME {LOCAL_COPY_FLAG}."
        ) from None
    return TileNetwork(encoder, backbone)


def timm_architecture(encoder: Encoder) -> nn.Module:
    import timm

    options: dict[str, Any] = {**encoder.options, "num_classes": 0}
    if "mlp_layer" in options:
        options["mlp_layer"] = getattr(timm.layers, options["mlp_layer"])
    if encoder.architecture.startswith("vit_"):
        options["dynamic_img_size"] = True
    return timm.create_model(encoder.architecture, **options)


def _load_timm(encoder: Encoder, weights: Path) -> nn.Module:
    backbone = timm_architecture(encoder)
    head = backbone.pretrained_cfg.get("classifier") or ()  # type: ignore[union-attr,operator]
    head_prefixes = tuple(f"{name}." for name in ((head,) if isinstance(head, str) else head))
    state = {key: value for key, value in load_tensors(weights).items() if not key.startswith(head_prefixes)}
    backbone.load_state_dict(state)
    return backbone


def _load_transformers(folder: Path) -> nn.Module:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    backbone, loading = transformers.AutoModel.from_pretrained(
        folder, local_files_only=True, trust_remote_code=False, dtype=torch.float32, output_loading_info=True
    )
    # transformers fills missing weights at random; only its pooler, which is not used, may be absent.
    if missing := sorted(key for key in loading["missing_keys"] if not key.startswith("pooler.")):
        raise ValueError(f"it lacks {', '.join(missing[:3])}")
    return getattr(backbone, "vision_model", backbone)
