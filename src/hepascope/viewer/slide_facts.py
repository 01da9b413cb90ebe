"""All that the page is told about one slide's results: its overlays, and the places worth a look."""

from typing import Any

from hepascope.explain.heat import Heat
from hepascope.explain.hotspots import hotspots
from hepascope.report.heat import HOTSPOT_TITLES, hotspot_caption
from hepascope.viewer.cell_layers import graph_layer, nuclei_layer
from hepascope.viewer.layers import Layer, classes_layer, heat_layer, mask_layer
from hepascope.viewer.session import Shown

_PLACES = 3


def layers_of(shown: Shown) -> dict[str, Layer]:
    results = shown.results
    layers = [classes_layer(results.tissue_map)] if results.tissue_map else []
    layers += [*(heat_layer(heat, shown) for heat in results.heats), mask_layer(shown)]
    if nuclei := results.nuclei:
        layers += [nuclei_layer(nuclei), graph_layer(nuclei, results.windows[0] if results.windows else None)]
    return {layer.name: layer for layer in layers}


def top_places(shown: Shown) -> list[dict[str, Any]]:
    def places(heat: Heat, sign: int) -> list[dict[str, Any]]:
        found = hotspots(heat, shown.results.of.study.explanations, shown.results.entry.slide, _PLACES, sign)
        return [{"box": each.box, "caption": hotspot_caption(heat, each.value)} for each in found]

    return [
        {"title": title, "places": found}
        for heat in shown.results.heats
        for sign, title in HOTSPOT_TITLES[heat.kind].items()
        if (found := places(heat, sign))
    ]
