"""Whether a result could come from the hospital or the batch in place of the tissue."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import mannwhitneyu

from hepascope.models.cases import Labelled
from hepascope.stats.curves import breslow_hazard
from hepascope.stats.intervals import CHANCE, Estimate

WORRYING_DROP = 0.05
MOST_TESTED_SHARE = 2 / 3  # of the patients; a larger site leaves too few to train on
SITES_DIFFER_P, PERMUTATIONS = 0.01, 999
TELLTALE_AUC = 0.99
SITE_ONLY = "site-only"
INSEPARABLE = (
    "In this cohort, label and site are inseparable: no site holds two classes, so a model that only recognised the "
    "site would score well too."
)


@dataclass(frozen=True)
class SiteCheck:
    """Estimates of the headline metric, by model."""

    title: str  # of that metric
    sites: int
    primary: str
    mixed: Mapping[str, Estimate]  # with each site's patients on both sides of the split
    held_out: Mapping[str, Estimate]  # with whole sites held out
    inseparable: bool
    differ_p: float  # that sites would differ so in their outcomes by chance

    @property
    def witness(self) -> str | None:
        """The primary model if it was scored both ways; else, of the slide models that were, the one that lost most."""
        both = [name for name in self.mixed if name in self.held_out and name not in (SITE_ONLY, "clinical")]
        if self.primary in both:
            return self.primary
        # What a model without signal loses is noise.
        return max([name for name in both if self.mixed[name].low > CHANCE] or both[:1], key=self.drop, default=None)

    def drop(self, name: str) -> float:
        return self.mixed[name].mean - self.held_out[name].mean

    @property
    def warnings(self) -> list[str]:
        found = [INSEPARABLE] if self.inseparable else []
        # A few folds leave site-only's interval wide, so the sites' outcomes are also compared directly.
        alone = self.mixed.get(SITE_ONLY)
        if alone and (alone.low > CHANCE or (alone.mean > CHANCE and self.differ_p < SITES_DIFFER_P)):
            found.append(
                f"The site alone predicts the outcome ({self.title} {alone.mean:.3f}, {alone.low:.3f} to "
                f"{alone.high:.3f}; sites differ in it with p = {self.differ_p:.1g} by permutation). Slides show "
                "where they were made, so part of their score may be the site's."
            )
        if (name := self.witness) and self.drop(name) > WORRYING_DROP:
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
        if not (name := self.witness):
            return "Site check: the site alone does not clearly predict the outcome, but no site could be held out."
        unchecked = f" {self.primary} itself was not scored both ways." * (name != self.primary)
        return (
            f"Site check: no sign of confounding by the {self.sites} sites. The site alone does not clearly predict "
            f"the outcome, and holding whole sites out changes the {self.title} of {name} by {-self.drop(name):+z.3f}."
            + unchecked
        )


def sites_differ_p(outcomes: pd.DataFrame) -> float:
    """By shuffling the sites: of the spread between them in log-rank scores, or in the classes' shares."""
    known = outcomes.dropna(subset="site").sort_index()
    if "event" in known:
        time, event = known["time_months"].to_numpy(), known["event"].to_numpy()
        scores = (event - breslow_hazard(time, event, np.zeros(len(known)))(time))[:, None]
    else:
        scores = pd.get_dummies(known["label"]).to_numpy(dtype=float)
    sites, random = pd.factorize(known["site"])[0], np.random.default_rng(0)

    def spread(groups: np.ndarray) -> float:
        return sum((np.bincount(groups, own) ** 2 / np.bincount(groups)).sum() for own in scores.T)

    shuffled = np.array([spread(random.permutation(sites)) for _ in range(PERMUTATIONS)])
    return float((1 + (shuffled >= spread(sites) - 1e-9).sum()) / (1 + PERMUTATIONS))


def are_inseparable(outcomes: pd.DataFrame) -> bool:
    has_sites = "label" in outcomes and outcomes[["site", "label"]].nunique().min() > 1
    return bool(has_sites and outcomes.groupby("site")["label"].nunique().max() == 1)


def batch_warnings(patients: Labelled) -> list[str]:
    """Real subtypes overlap in any one feature of an encoder. Two extraction runs or scanners need not."""
    if "label" not in patients.outcomes or patients.outcomes["label"].nunique() < 2:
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
