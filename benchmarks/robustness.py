"""Run the tests that try table forms, faults and bad inputs, and count the cases that came out right."""

import argparse
import os
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def cases(file: str, names: str = "") -> list[str]:
    """All tests of a file, or those whose names begin with one of these."""
    return [f"tests/{file}.py" + (f"::test_{name}" if name else "") for name in names.split() or [""]]


# What users of other pathology tools have run into, and where the right behaviour is tested.
PITFALLS = {
    "no pixel size": cases("test_pitfalls", "every_slide_without_a_pixel_size"),
    "a flat TIFF": cases("slides/test_formats", "a_flat_tiff") + cases("test_pitfalls", "a_given_pixel_size"),
    "an absurd pixel size": cases("slides/test_slide", "implausible_pixel_size"),
    "a wrong objective power": cases("slides/test_slide", "pixel_size_is_trusted"),
    "20x among 40x": cases("slides/test_tiling", "the_grid_is_the_same"),
    "pixels not quite square": cases("slides/test_slide", "only_slight_anisotropy"),
    "closed formats": cases("slides/test_formats", "closed_formats a_plug_in"),
    "transparency and bounds": cases("slides/test_slide", "transparency") + cases("slides/test_tiling", "bounds_limit"),
    "a corrupt tile": cases("slides/test_tiling", "a_corrupt_block many_corrupt_blocks"),
    "a spoilt OpenSlide handle": cases("slides/test_formats", "openslide_reads_on"),
    "faded or fatty tissue": cases("slides/test_tissue", "faded_and_dark fat_is_tissue"),
    "small fragments": cases("slides/test_tiling", "a_fragment_smaller"),
    "pen marks": cases("slides/test_tissue", "ink_on_glass") + cases("slides/test_survey", "area_and_ink_share"),
    "a dark ring": cases("slides/test_tissue", "a_tiny_fragment"),
    "no tissue": cases("test_pitfalls", "a_slide_of_bare_glass"),
    "normalising glass": cases("slides/test_stain", "glass_stays_glass a_single_stain"),
    "tumour only": cases("steps/test_inputs", "outlines_choose_the_windows"),
    "no tissue classifier": cases("tissue/test_teaching", "a_head_learns") + cases("tissue/test_pathfinder", "a_check"),
    "numeric ids": cases("cohort/test_matching", "ids_are_text") + cases("cohort/test_splits", "our_own_splits"),
    "several slides a patient": cases("models/test_models", "a_patients_slides_pool"),
    "overlapping splits": cases("test_properties", "splits_test_each") + cases("cohort/test_splits", "audit"),
    "stopping on the test set": cases("validation/test_leaks"),
    "few events": cases("steps/test_run", "the_study_folder_keeps"),
    "interrupted folds": cases("test_pitfalls", "all_splits") + cases("steps/test_run", "interrupted_training"),
    "a batch without events": cases("models/test_tasks", "a_batch_without_events"),
    "one bag a batch": cases("models/test_models", "batches_hold_many"),
    "swapped event codes": cases("cohort/test_survival", "ambiguous_forms") + cases("test_cli", "run_predict"),
    "a broadcast Cox loss": cases("models/test_tasks", "a_column_of_risks cox_loss_with_ties"),
    "time grids past follow-up": cases("stats/test_survival", "horizon_leaves scores_stay_finite"),
    "huge bags": cases("test_pitfalls", "a_huge_bag"),
    "days for nuclei": cases("nuclei/test_slide", "only_the_region") + cases("steps/test_inputs", "check_costs"),
    "hours for polygons": cases("nuclei/test_slide", "windows_and_boxes a_slide_stores"),
    "an idle encoder": cases("steps/test_extract", "a_slow_disk") + cases("runtime/test_executor", "each_gpu"),
    "stale locks": cases("store/test_store", "an_interrupted_write a_second_writer"),
    "no hub": cases("runtime/test_weights", "a_gated_or") + cases("steps/test_predict", "a_bundle_predicts"),
    "other tools' features": cases("features/test_files", "every_layout") + cases("steps/test_run", "a_clam_folder"),
    "drifting heat maps": cases("report/test_heat", "heat_lands_on_a_marker"),
    "slow heat maps": cases("explain/test_argus", "stored_attention_is_reused"),
    "cold attention": cases("explain/test_attention", "ranks_spread") + cases("report/test_heat", "red_raises_risk"),
    "offsets in QuPath": cases("viewer/test_qupath", "an_exported_region"),
    "nuclei in QuPath": cases("viewer/test_qupath", "nuclei_are_counted"),
    "unexplained coordinates": cases("test_pitfalls", "a_given_pixel_size"),
}
KINDS = {
    "table forms": [
        *cases("cohort/test_survival", "clear_forms ambiguous_forms other_encodings files_are_joined a_time_and_its"),
        *cases("cohort/test_tcga_downloads"),
        *cases("cohort/test_covariates", "a_covariate_is_read"),
        *cases("cohort/test_slide_table", "paths_are only_the a_remark a_name_with"),
        *cases("cohort/test_splits", "layouts a_folder"),
        *cases("cohort/test_matching", "exclude"),
        *cases("tissue/test_teaching", "a_table_as_people"),
    ],
    "bad inputs": [
        *cases("cohort/test_survival", "wrong_forms a_wrong_event a_column_filled_in"),
        *cases("cohort/test_table", "limits files_that a_workbook_is a_stray_cell one_long_text a_long_link"),
        *cases("cohort/test_covariates", "a_stray_text measurements_in an_outcome_is"),
        *cases("cohort/test_slide_table", "wrong_tables"),
        *cases("cohort/test_splits", "audit too_few"),
        *cases("slides/test_formats", "files_that_are_not a_download real_files_that greyscale"),
        *cases("slides/test_annotations", "bad_files limits"),
        *cases("features/test_files", "a_bad_file a_pickled"),
        *cases("nuclei/test_imported", "other_files"),
        *cases("runtime/test_weights", "a_checkpoint a_damaged"),
        *cases("test_limits"),
        *cases("test_pitfalls", "ids_stay_text"),
    ],
    "damaged files": cases("test_fuzz"),
    "properties": cases("test_properties"),
    "faults": cases("steps/test_faults") + cases("test_format_1") + cases("runtime/test_executor", "a_task workers_do"),
    "pitfalls": [test for each in PITFALLS.values() for test in each],
}


class Tally:
    """A pytest plug-in that runs only the chosen tests, and keeps what became of each."""

    def __init__(self, chosen: list[str]) -> None:
        self.chosen = tuple(chosen)
        self.reports: dict[str, pytest.TestReport] = {}

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = [item for item in items if item.nodeid.startswith(self.chosen)]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" or not report.passed:
            self.reports[report.nodeid] = report

    def of(self, chosen: list[str]) -> list[pytest.TestReport]:
        return [report for name, report in self.reports.items() if name.startswith(tuple(chosen))]

    def row(self, kind: str) -> tuple[int, int, int]:
        """Cases that were right, wrong, and not tried (for want of the real data)."""
        if kind == "pitfalls":
            right = sum(all(each.passed for each in self.of(chosen)) for chosen in PITFALLS.values())
            return right, len(PITFALLS) - right, 0
        reports = self.of(KINDS[kind])
        right = sum(dict(each.user_properties).get("damaged_files", 1) for each in reports if each.passed)
        return right, sum(each.failed for each in reports), sum(each.skipped for each in reports)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=KINDS, default=list(KINDS))
    kinds = parser.parse_args().only
    os.chdir(ROOT)
    tally = Tally([test for kind in kinds for test in KINDS[kind]])
    files = sorted({test.partition("::")[0] for test in tally.chosen})
    status = pytest.main(["-q", *files], plugins=[tally])
    if absent := [test for test in tally.chosen if not tally.of([test])]:
        sys.exit(f"These did not run: {', '.join(absent)}")
    print("| Kind | Right | Wrong | Not tried |\n|---|---|---|---|")
    for kind in kinds:
        print(f"| {kind.capitalize()} | {' | '.join(f'{count:,}' for count in tally.row(kind))} |")
    return status


if __name__ == "__main__":
    sys.exit(main())
