"""Whether a result could come from the hospital or the batch in place of the tissue."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import mannwhitneyu

from hepascope.models.cases import Labelled
from hepascope.stats.intervals import Estimate

CHANCE = 0.5
WORRYING_DROP = 0.05
TELLTALE_AUC = 0.99
SITE_ONLY = "site-only"


@dataclass(frozen=True)
class SiteCheck:
    """Estimates of the headline metric, by model."""

    title: str  # of that metric
    sites: int
    mixed: Mapping[str, Estimate]  # with each site's patients on both sides of the split
    held_out: Mapping[str, Estimate]  # with whole sites held out
    inseparable: bool

    @property
    def drops(self) -> dict[str, float]:
        """Of the models that read slides and were scored both ways."""
        both = [name for name in self.mixed if name in self.held_out and name not in (SITE_ONLY, "clinical")]
        return {name: self.mixed[name].mean - self.held_out[name].mean for name in both}

    @property
    def warnings(self) -> list[str]:
        found = []
        if self.inseparable:
            found.append(
                "In this cohort, label and site are inseparable: no site holds two classes, so a model that only "
                "recognised the site would score well too."
            )
        if (alone := self.mixed.get(SITE_ONLY)) and alone.low > CHANCE:
            found.append(
                f"The site alone predicts the outcome ({self.title} {alone.mean:.3f}, {alone.low:.3f} to "
                f"{alone.high:.3f}). Slides show where they were made, so part of their score may be the site's."
            )
        name = next(iter(self.drops), None)
        if name and self.drops[name] > WORRYING_DROP:
            found.append(
                f"With whole sites held out, the {self.title} of {name} falls from {self.mixed[name].mean:.3f} to "
                f"{self.held_out[name].mean:.3f}. Expect the lower figure at a new hospital."
            )
        return found

    @property
    def verdict(self) -> str:
        if self.inseparable:
            return "Site check: the result cannot be told from an effect of the site."
        if self.warnings:
            return "Site check: the site may explain part of this result."
        if not self.drops:
            return "Site check: the site alone does not clearly predict the outcome, but no site could be held out."
        name, drop = next(iter(self.drops.items()))
        return (
            f"Site check: no sign of confounding by the {self.sites} sites. The site alone does not clearly predict "
            f"the outcome, and holding whole sites out changes the {self.title} of {name} by {-drop:+.3f}."
        )


def are_inseparable(outcomes: pd.DataFrame) -> bool:
    return "label" in outcomes and bool(outcomes.groupby("site")["label"].nunique().max() == 1)


def batch_warnings(patients: Labelled) -> list[str]:
    """Real subtypes overlap in any one feature of an encoder. Two extraction runs or scanners need not."""
    if "label" not in patients.outcomes:
        return []
    means, labels = np.array([case.mean for case in patients.cases]), patients.outcomes["label"].to_numpy()
    for name in sorted(set(labels)):
        own, rest = means[labels == name], means[labels != name]
        test = mannwhitneyu(own, rest, method="asymptotic")
        areas = np.abs(test.statistic / (len(own) * len(rest)) - CHANCE) + CHANCE
        best = int(areas.argmax())
        # In a small cohort, one of many features separates the classes by luck.
        if areas[best] >= TELLTALE_AUC and test.pvalue[best] * len(areas) < 0.05:
            return [
                f"A probable batch artefact: feature {best} alone tells {name} from the rest at AUC {areas[best]:.3f}. "
                "Check that all classes were stained, scanned and encoded in the same way."
            ]
    return []
