"""The command line: it parses, calls the Python API and sets the exit status."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import hepascope as hs
from hepascope.errors import InputError

if TYPE_CHECKING:
    from hepascope.steps.results import SlideResult

WRONG_INPUT, SOME_SLIDES_FAILED, INTERRUPTED = 2, 3, 130

app = typer.Typer(
    help="Validated liver-cancer subtype and survival models from H&E slides and a clinical table. Research use only.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would print local variables, which hold patient data
    rich_markup_mode=None,
)


def _flag(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, show_default=False)


_SLIDES_HELP = "A slide, a folder of slides or feature files, a table of paths, or a study to reuse."
Slides = Annotated[Path | None, typer.Argument(metavar="SLIDES", help=_SLIDES_HELP, show_default=False)]
Trained = Annotated[Path, typer.Argument(metavar="STUDY", help="A finished study, or a bundle.", show_default=False)]
Out = Annotated[Path, _flag("DIR", "The folder to write.")]
Config = Annotated[Path | None, _flag("FILE", "A TOML file of settings, such as a study.toml. Flags win over it.")]
Clinical = Annotated[list[Path] | None, _flag("TABLE", "Outcomes, as CSV, TSV or Excel. Several are joined.")]
Task = Annotated[str | None, _flag("survival|subtype", "What to predict.")]
Patient = Annotated[str | None, _flag("COL", "The column of patient ids.")]
Time = Annotated[str | None, _flag("COL", "The column of follow-up times.")]
TimeUnit = Annotated[str | None, _flag("days|months|years", "Where the time column's name does not say.")]
StartDate = Annotated[str | None, _flag("COL", "The date on which follow-up starts, in place of --time.")]
EndDate = Annotated[str | None, _flag("COL", "The date of the event or of last contact.")]
DateOrder = Annotated[str | None, _flag("day-first|month-first|year-first", "Where dates are ambiguous.")]
Decimal = Annotated[str | None, _flag("point|comma", "Where numbers such as 1,234 are ambiguous.")]
Event = Annotated[str | None, _flag("COL[=VALUE]", "The event column, and the value that means the event happened.")]
Label = Annotated[str | None, _flag("COL", "The column of subtypes.")]
Endpoint = Annotated[str | None, _flag("NAME", "OS (default), DSS, recurrence, RFS, DFS, DFI, PFS or PFI.")]
Covariates = Annotated[str | None, _flag("A,B", "Clinical or molecular columns, each as COL or NAME=COL.")]
Levels = Annotated[
    list[str] | None, _flag("COL:A=B,C=D", "Read a column's values A and C as B and D. May be repeated.")
]
GroupBy = Annotated[str | None, _flag("patient|site", "What a test fold holds out (default patient).")]
CutOff = Annotated[
    str | None, _flag("training-median|cohort-median", "The latter adds a descriptive Kaplan-Meier plot.")
]
Site = Annotated[str | None, _flag("COL", "The column of hospitals.")]
Where = Annotated[list[str] | None, _flag("COL=A,B", "Keep only patients with one of these values. May be repeated.")]
Exclude = Annotated[Path | None, _flag("FILE", "Patient or slide ids to leave out, one on each line.")]
Pattern = Annotated[str | None, _flag("REGEX", "Finds the patient id in a slide's name.")]
Encoding = Annotated[str | None, _flag("NAME", "Of text tables that are not UTF-8, such as gbk or cp1252.")]
Encoder = Annotated[str | None, _flag("NAME", "auto (default), a listed encoder, a hub id or a folder.")]
EncoderFolder = Annotated[Path | None, _flag("DIR", "A local copy of the encoder's files, in place of a download.")]
SlideMpp = Annotated[float | None, _flag("MICRONS", "Pixel size of slides that state no plausible one.")]
Steps = Annotated[str | None, _flag("A,B", "What to extract: tiles (default), views, tissue, nuclei.")]
NucleiNetwork = Annotated[str | None, _flag("NAME", "compact (default, bundled), hovernet, or a checkpoint file.")]
NucleiJson = Annotated[
    Path | None, _flag("DIR", "HoVer-Net's or CellViT's JSON files, to import in place of a network.")
]
NucleiJsonMpp = Annotated[float | None, _flag("MICRONS", "Their pixel size, if it does not follow from the slide.")]
TumourAnnotations = Annotated[Path | None, _flag("DIR", "Tumour outlines, from which windows are chosen.")]
PathfinderMaps = Annotated[Path | None, _flag("DIR", "PathFinder's .npy maps, named like the slides.")]
Models = Annotated[
    str | None,
    _flag("A,B", "ensemble (default), linear, duxplore, argus, a baseline or a table. The first is primary."),
]
Preset = Annotated[str | None, _flag("compact|paper", "The size of the networks and their schedule (default compact).")]
Bag = Annotated[str | None, _flag("tiles|meso|both-views", "What bag models read: tiles, or ARGUS's windows.")]
Folds = Annotated[int | None, _flag("K", "Test folds (default 5).")]
Repeats = Annotated[int | None, _flag("R", "Repeats of the cross-validation (default 1).")]
Seed = Annotated[int | None, _flag("N", "Seeds the splits and training (default 0).")]
Splits = Annotated[str | None, _flag("FILE|monte-carlo", "Folds to use, or random draws, in place of k-fold.")]
Device = Annotated[str | None, _flag("NAME", "auto (default), cpu, cuda, cuda:N or mps.")]
Scheduler = Annotated[str | None, _flag("ADDRESS", "A Dask scheduler whose workers share the folders.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace earlier results in --out that would differ.")]


def _given(arguments: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value is not None}


def _finish(result: SlideResult) -> None:
    if result.failed:
        raise typer.Exit(SOME_SLIDES_FAILED)


@app.command()
def demo(folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path("hepascope-demo")) -> None:
    """Simulate a cohort and run both tasks on it."""
    hs.demo(folder)


@app.command()
def check(
    slides: Slides = None,
    clinical: Clinical = None,
    task: Task = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
    patient: Patient = None,
    time: Time = None,
    event: Event = None,
    endpoint: Endpoint = None,
    label: Label = None,
    covariates: Covariates = None,
    levels: Levels = None,
    site: Site = None,
    where: Where = None,
    exclude: Exclude = None,
    patient_pattern: Pattern = None,
    time_unit: TimeUnit = None,
    start_date: StartDate = None,
    end_date: EndDate = None,
    date_order: DateOrder = None,
    decimal: Decimal = None,
    table_encoding: Encoding = None,
    encoder: Encoder = None,
    encoder_folder: EncoderFolder = None,
    slide_mpp: SlideMpp = None,
    nuclei_network: NucleiNetwork = None,
    nuclei_json: NucleiJson = None,
    nuclei_json_mpp: NucleiJsonMpp = None,
    steps: Steps = None,
    models: Models = None,
    preset: Preset = None,
    bag: Bag = None,
    folds: Folds = None,
    repeats: Repeats = None,
    seed: Seed = None,
    splits: Splits = None,
    group_by: GroupBy = None,
    cut_off: CutOff = None,
    device: Device = None,
    config: Config = None,
) -> None:
    """Say which slides and patients a run would use, why not the rest, and its time and disk."""
    flags = _given(locals())
    with redirect_stdout(sys.stderr if flags.pop("as_json") else sys.stdout):
        result = hs.check(**flags)
    if as_json:
        typer.echo(json.dumps(result.summary, indent=1))
    _finish(result)


@app.command()
def extract(
    out: Out,
    slides: Slides = None,
    steps: Steps = None,
    nuclei_network: NucleiNetwork = None,
    nuclei_json: NucleiJson = None,
    nuclei_json_mpp: NucleiJsonMpp = None,
    encoder: Encoder = None,
    encoder_folder: EncoderFolder = None,
    slide_mpp: SlideMpp = None,
    exclude: Exclude = None,
    patient_pattern: Pattern = None,
    table_encoding: Encoding = None,
    device: Device = None,
    scheduler: Scheduler = None,
    config: Config = None,
) -> None:
    """Find tissue, and store tile features, tissue maps or nuclei. Needs no labels."""
    _finish(hs.extract(**_given(locals())))


@app.command()
def teach(
    study: Annotated[Path, typer.Argument(metavar="STUDY", help="An extracted study.", show_default=False)],
    names: Annotated[Path | None, _flag("TABLE", "A class for each pattern.")] = None,
    annotations: Annotated[Path | None, _flag("DIR", "QuPath GeoJSON or ASAP XML, named like the slides.")] = None,
    pasegnet: Annotated[Path | None, _flag("FILE", "PathFinder's PaSegNet checkpoint.")] = None,
    pathfinder_maps: PathfinderMaps = None,
    patterns: Annotated[int | None, _flag("N", "Find N unnamed patterns afresh.")] = None,
    tumour_annotations: TumourAnnotations = None,
    deeplab: Annotated[Path | None, _flag("DIR|FILE", "Outlines to train a tumour network on, or its weights.")] = None,
    deeplab_backbone: Annotated[Path | None, _flag("FILE", "ResNet-18's weights, in place of a download.")] = None,
    patient_pattern: Pattern = None,
    table_encoding: Encoding = None,
    device: Device = None,
) -> None:
    """Give tissue its names and map the slides again, or say where the tumour is."""
    _finish(hs.teach(**_given(locals())))


@app.command()
def run(
    out: Out,
    slides: Slides = None,
    clinical: Clinical = None,
    task: Task = None,
    models: Models = None,
    preset: Preset = None,
    bag: Bag = None,
    patient: Patient = None,
    time: Time = None,
    event: Event = None,
    endpoint: Endpoint = None,
    label: Label = None,
    covariates: Covariates = None,
    levels: Levels = None,
    site: Site = None,
    where: Where = None,
    exclude: Exclude = None,
    patient_pattern: Pattern = None,
    time_unit: TimeUnit = None,
    start_date: StartDate = None,
    end_date: EndDate = None,
    date_order: DateOrder = None,
    decimal: Decimal = None,
    table_encoding: Encoding = None,
    encoder: Encoder = None,
    encoder_folder: EncoderFolder = None,
    slide_mpp: SlideMpp = None,
    nuclei_network: NucleiNetwork = None,
    nuclei_json: NucleiJson = None,
    nuclei_json_mpp: NucleiJsonMpp = None,
    folds: Folds = None,
    repeats: Repeats = None,
    seed: Seed = None,
    splits: Splits = None,
    group_by: GroupBy = None,
    cut_off: CutOff = None,
    device: Device = None,
    scheduler: Scheduler = None,
    config: Config = None,
    overwrite: Overwrite = False,
) -> None:
    """Train and cross-validate models, and write a report."""
    _finish(hs.run(**_given(locals())))


@app.command()
def predict(
    study: Trained,
    slides: Annotated[Path, typer.Argument(metavar="SLIDES", help=_SLIDES_HELP, show_default=False)],
    out: Out,
    models: Models = None,
    clinical: Clinical = None,
    patient: Patient = None,
    time: Time = None,
    event: Event = None,
    endpoint: Endpoint = None,
    label: Label = None,
    covariates: Covariates = None,
    levels: Levels = None,
    site: Site = None,
    where: Where = None,
    time_unit: TimeUnit = None,
    start_date: StartDate = None,
    end_date: EndDate = None,
    date_order: DateOrder = None,
    decimal: Decimal = None,
    cut_off: CutOff = None,
    fold_model: Annotated[str, _flag("mean|best", "All fold models (default), or the best on validation.")] = "mean",
    recalibrate: Annotated[Path | None, _flag("DIR", "Also save the models, recalibrated to this cohort.")] = None,
    own_ids: Annotated[bool, typer.Option("--own-ids", help="Ids shared with training name other people.")] = False,
    tumour_annotations: TumourAnnotations = None,
    pathfinder_maps: PathfinderMaps = None,
    nuclei_json: NucleiJson = None,
    nuclei_json_mpp: NucleiJsonMpp = None,
    slide_mpp: SlideMpp = None,
    exclude: Exclude = None,
    patient_pattern: Pattern = None,
    table_encoding: Encoding = None,
    encoder_folder: EncoderFolder = None,
    device: Device = None,
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
) -> None:
    """Score new patients with a study's primary model. With their outcomes, validate every model on them."""
    _finish(hs.predict(**_given(locals())))


@app.command()
def view(
    study: Annotated[Path, typer.Argument(metavar="STUDY", help="A study, or the --out of predict.")],
    port: Annotated[int | None, _flag("N", "Where to listen on this machine (default: one for each study).")] = None,
) -> None:
    """Look at the slides and results in a browser, and teach tissue by pointing."""
    hs.view(study, port=port)


@app.command()
def export(
    study: Trained,
    out: Out,
    format: Annotated[str, _flag("bundle|qupath", "Models with their weights (default), or GeoJSON.")] = "bundle",
    models: Annotated[str | None, _flag("A,B", "Of a bundle (default all). The first is primary.")] = None,
    slide: Annotated[list[str] | None, _flag("ID", "For QuPath, only this slide. May be repeated.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="For QuPath, replace files in --out.")] = False,
) -> None:
    """Pack a study's models for a machine with no network, or write its results for QuPath."""
    result = hs.export(study, out=out, format=format, models=models, slides=slide, overwrite=overwrite)
    if not isinstance(result, Path):
        _finish(result)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"hepascope {version('hepascope')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def main() -> None:
    try:
        app()
    except SystemExit as stop:
        if stop.code == INTERRUPTED:  # as Typer answers Ctrl-C
            typer.echo("\nStopped. What was finished is kept, and the same command goes on from there.", err=True)
        raise
    except (InputError, OSError) as error:
        message = f"{error.filename}: {error.strerror}." if isinstance(error, OSError) and error.filename else error
        typer.echo(f"Error: {message}", err=True)
        sys.exit(WRONG_INPUT)
