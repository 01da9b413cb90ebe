"""The peers' side of speed.py, which runs this with the Python of their own environment. Each prints one number."""

import sys
import time
from pathlib import Path

import numpy as np


def lazyslide(slide: str, store: str) -> float:
    """Slide file to stored dinov2-small features, with its defaults but for our tile size. Returns the tiles."""
    import lazyslide as zs
    import torch
    from torchvision.transforms import v2
    from transformers import AutoModel

    backbone = AutoModel.from_pretrained("facebook/dinov2-small").eval()
    normalise = v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    transform = v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True), normalise])

    def dinov2(pixels: torch.Tensor) -> torch.Tensor:
        return backbone(pixel_values=pixels).pooler_output

    wsi = zs.open_wsi(slide, store=str(Path(store) / "slide.zarr"))
    zs.pp.find_tissues(wsi)
    zs.pp.tile_tissues(wsi, 224, mpp=max(0.5, wsi.properties.mpp))  # it refuses to enlarge
    zs.tl.feature_extraction(wsi, dinov2, transform=transform)
    wsi.write()
    return len(wsi.shapes["tiles"])


def vahadane(tiles_file: str) -> float:
    """Returns the tiles that TIAToolbox normalises in a second."""
    from tiatoolbox.tools.stainnorm import VahadaneNormalizer

    tiles, normaliser = np.load(tiles_file), VahadaneNormalizer()
    normaliser.fit(tiles[0])
    started = time.perf_counter()
    for tile in tiles:
        normaliser.transform(tile)
    return len(tiles) / (time.perf_counter() - started)


if __name__ == "__main__":
    print({"lazyslide": lazyslide, "vahadane": vahadane}[sys.argv[1]](*sys.argv[2:]))
