"""The map that shows, on each new patient's slides, what the primary model's score rests on."""

from dataclasses import replace

import pandas as pd

from hepascope.explain.heat import Kind, is_current
from hepascope.explain.influence import VERSION, influence_heat
from hepascope.explain.subjects import Subjects
from hepascope.models.card import ModelCard
from hepascope.runtime.progress import progress
from hepascope.store.fingerprint import fingerprint


def mapping_model(card: ModelCard) -> str | None:
    """The model, or the part of it, that can be mapped."""
    names = [each.name for each in card.recipe.with_parts()]
    if "argus" in names:
        return "argus"
    if "macro-net" in names and card.task == "survival":
        return "macro-net"
    return card.name if card.recipe.needs(card.settings) - {"covariates"} == {"bag"} and card.bag == "tiles" else None


def store_heat_maps(name: str, subjects: Subjects, scores: pd.DataFrame) -> Kind:
    """`name` is what `mapping_model` gave, and `scores` are the primary model's. The explainers are slow to import."""
    if name == "argus":
        from hepascope.explain.argus import store_attention

        store_attention(replace(subjects, scores={name: scores}))
        return "attention"
    if name == "macro-net":
        from hepascope.explain.occlusion import store_occlusion

        store_occlusion(subjects)
        return "occlusion"

    kind: Kind = "call-influence" if "predicted" in scores else "risk-influence"
    with progress("Mapping influence", len(subjects.cases)) as advance:
        for folds, patients in subjects.panels(name):
            for patient in patients:
                case, called = subjects.cases[patient], scores.loc[patient].get("predicted")
                wanted = fingerprint(VERSION, subjects.fingerprints[name], called, case.covariates)
                for slide, bag in zip(case.slides, case.bags, strict=True):
                    if is_current(subjects.folder, kind, slide, wanted):
                        continue
                    if heat := influence_heat(folds, case, bag, called, wanted):
                        heat.save(subjects.folder, slide)
                advance(1)
    return kind
