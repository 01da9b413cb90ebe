"""Cross-validate every baseline that needs no coordinates on two TCGA subtyping tasks, with default settings.

    python benchmarks/baseline_table.py BAGS TCGA-CDR-SupplementalTableS1.xlsx OUT

BAGS holds a folder of feature files for each cancer. The studies are kept in OUT, and a stopped run resumes there.
"""

import argparse
from pathlib import Path

import hepascope as hs

COHORTS = (("LUAD", "LUSC"), ("KIRC", "KIRP"))
MODELS = ("linear", "abmil", "dsmil", "clam-sb", "clam-mb", "transmil", "acmil", "ibmil", "mhim-mil", "deepsurv")


def column(bags: Path, clinical: Path, out: Path, cancers: tuple[str, str]) -> list[str]:
    settings = {"task": "subtype", "label": "type", "where": f"type={','.join(cancers)}", "models": MODELS}
    metrics = hs.run(bags, clinical=clinical, out=out / "-".join(cancers).lower(), **settings).metrics
    aucs = ("{mean:.3f} ({low:.3f} to {high:.3f})".format(**metrics["models"][name]["auc"]) for name in MODELS)
    return [f"{' against '.join(cancers)}, {metrics['patients']} patients", "---", *aucs]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for argument in ("bags", "clinical", "out"):
        parser.add_argument(argument, type=Path)
    given = parser.parse_args()
    columns = [column(given.bags, given.clinical, given.out, cancers) for cancers in COHORTS]
    for row in zip(["Model", "---", *(f"`{name}`" for name in MODELS)], *columns, strict=True):
        print(f"| {' | '.join(row)} |")
