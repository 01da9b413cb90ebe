"""The one settings tree. Every command-line flag is a top-level key; rarely changed settings sit in tables."""

import difflib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from hepascope.errors import InputError


def as_many(value: Any) -> Any:
    return (value,) if isinstance(value, str | os.PathLike) else value


def split_names(value: Any) -> Any:
    if not isinstance(value, str | list | tuple):
        return value
    names = (name.strip().lower() for entry in as_many(value) for name in str(entry).split(","))
    return tuple(dict.fromkeys(filter(None, names)))


def _split_columns(value: Any) -> Any:
    if not isinstance(value, str | list | tuple):
        return value
    names = (name.strip() for name in (re.split("[,，]", value) if isinstance(value, str) else map(str, value)))
    return tuple(dict.fromkeys(filter(None, names)))


def typed_path(typed: str | os.PathLike[str]) -> Path:
    """With `~` for the home folder. pathlib's own method raises on a name such as `~1`."""
    return Path(os.path.expanduser(typed))  # noqa: PTH111


def _absolute(path: Path) -> Path:
    if "\0" in str(path):
        raise ValueError("A path holds no NUL character")
    return Path(os.path.abspath(typed_path(path)))  # noqa: PTH100 - links stay


def _endpoint(value: Any) -> Any:
    return ENDPOINT_WORDS.get(value.strip().lower(), value.strip().upper()) if isinstance(value, str) else value


ENDPOINT_WORDS = {"overall": "OS", "disease-specific": "DSS", "recurrence": "RFS", "progression": "PFS"}
MONTE_CARLO = "monte-carlo"
SMALLEST_BATCH = 4  # patients, among whom the Cox loss must find pairs

# Absolute, so that a stored study.toml means the same from any working directory.
AbsolutePath = Annotated[Path, AfterValidator(_absolute)]
Names = Annotated[tuple[str, ...], BeforeValidator(split_names)]
Endpoint = Literal["OS", "DSS", "RFS", "DFS", "DFI", "PFS", "PFI"]
TaskName = Literal["survival", "subtype"]
Preset = Literal["compact", "paper"]
BagSource = Literal["tiles", "meso", "both-views"]


class Strict(BaseModel):
    """Immutable, and a misspelt key is an error instead of a silent default."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class CohortSettings(Strict):
    """Which patients are studied, and where the clinical table keeps their outcomes."""

    clinical: Annotated[tuple[AbsolutePath, ...], BeforeValidator(as_many)] = ()
    task: TaskName | None = None
    patient: str | None = None
    time: str | None = None
    time_unit: Literal["days", "months", "years"] | None = None
    start_date: str | None = None
    end_date: str | None = None
    date_order: Literal["day-first", "month-first", "year-first"] | None = None
    decimal: Literal["point", "comma"] | None = None
    event: str | None = None
    endpoint: Annotated[Endpoint | None, BeforeValidator(_endpoint)] = None
    label: str | None = None
    covariates: Annotated[tuple[str, ...], BeforeValidator(_split_columns)] = ()
    levels: Annotated[tuple[str, ...], BeforeValidator(as_many)] = ()
    site: str | None = None
    where: Annotated[tuple[str, ...], BeforeValidator(as_many)] = ()
    exclude: AbsolutePath | None = None
    patient_pattern: str | None = None
    table_encoding: str = "utf-8-sig"


class TileSettings(Strict):
    """The grid of tiles that the encoder sees."""

    size_px: int = Field(default=224, ge=32, le=2048)
    mpp: float = Field(default=0.5, ge=0.1, le=16)
    min_tissue: float = Field(default=0.25, gt=0, le=1)
    normalise_stain: bool = False  # by Vahadane's method; ARGUS's views never are

    @property
    def size_um(self) -> float:
        return self.size_px * self.mpp


class TrainingSettings(Strict):
    """How a training fold is divided for validation, and what overrules each network's own schedule."""

    inner_folds: int = Field(default=5, ge=2, le=20)
    max_epochs: int | None = Field(default=None, ge=1)
    patience: int | None = Field(default=None, ge=1)
    patients_per_batch: int | None = Field(default=None, ge=SMALLEST_BATCH)
    tiles_per_bag: int | None = Field(default=None, ge=1)
    learning_rate: float | None = Field(default=None, gt=0)
    weight_decay: float | None = Field(default=None, ge=0)


class DuxploreSettings(Strict):
    """What DuXplore's two branches see, and the width of the tumour's margin in its structure measures."""

    fine_map: bool = False  # from tiles of 150 pixels, in place of the study's
    soft_map: bool = False
    sampler: Literal["category", "random", "tumour"] = "category"
    stack_tiles: int = Field(default=27, ge=1, le=256)
    margin_um: float = Field(default=500, gt=0)


class ArgusSettings(Strict):
    """Which of ARGUS's inputs and modules are used. The paper's ablations are settings of the last three switches."""

    views: tuple[Literal["macro", "meso"], ...] = ("macro", "meso")
    transformer_layers: int = Field(default=1, ge=1, le=12)
    alignment: bool = True
    geometry: bool = True
    guided_fusion: bool = True


class ModelSettings(Strict):
    """All that a model is told. A stored model keeps its own copy."""

    preset: Preset = "compact"
    training: TrainingSettings = TrainingSettings()
    duxplore: DuxploreSettings = DuxploreSettings()
    argus: ArgusSettings = ArgusSettings()


class Settings(CohortSettings, ModelSettings):
    slides: AbsolutePath
    slide_mpp: float | None = Field(default=None, gt=0)
    steps: Annotated[
        tuple[Literal["tiles", "views", "tissue", "nuclei"], ...], BeforeValidator(split_names), Field(min_length=1)
    ] = ("tiles",)
    encoder: Annotated[str, BeforeValidator(str)] = "auto"
    encoder_folder: AbsolutePath | None = None
    nuclei_network: Annotated[str, BeforeValidator(str)] = "compact"
    nuclei_json: AbsolutePath | None = None
    nuclei_json_mpp: float | None = Field(default=None, gt=0)
    models: Names = ()
    bag: BagSource | None = None
    folds: int = Field(default=5, ge=2)
    repeats: int = Field(default=1, ge=1)
    seed: int = Field(default=0, ge=0)
    splits: Annotated[Literal["monte-carlo"] | AbsolutePath | None, Field(union_mode="left_to_right")] = None
    group_by: Literal["patient", "site"] = "patient"
    cut_off: Literal["training-median", "cohort-median"] = "training-median"
    device: str = "auto"
    scheduler: str | None = None
    tiles: TileSettings = TileSettings()

    @field_validator("scheduler")
    @classmethod
    def _leaves_the_device_open(cls, scheduler: str | None, known: ValidationInfo) -> str | None:
        if scheduler and known.data.get("device") not in ("auto", "cpu"):
            raise ValueError("Leave out --device: each worker uses its own GPU, if it has one")
        return scheduler

    @property
    def for_models(self) -> ModelSettings:
        return ModelSettings(**{key: getattr(self, key) for key in ModelSettings.model_fields})


def resolve_settings(*layers: Mapping[str, Any]) -> Settings:
    """Settings from layers of keys, in which a later layer wins and None means "not given"."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            if isinstance(value, Mapping) and isinstance(merged.get(key), Mapping):
                merged[key] = {**merged[key], **value}
            elif value is not None:
                merged[key] = value
    try:
        return Settings(**merged)
    except ValidationError as error:
        raise InputError(" ".join(_explain(problem) for problem in error.errors())) from None


def _keys() -> list[str]:
    tables = {name: field.default for name, field in Settings.model_fields.items() if isinstance(field.default, Strict)}
    return [*Settings.model_fields, *(f"{name}.{key}" for name, table in tables.items() for key in table.model_dump())]


def _explain(problem: Mapping[str, Any]) -> str:
    key = ".".join(part for part in problem["loc"] if isinstance(part, str))
    if problem["type"] == "missing":  # all other settings have defaults
        return "Give SLIDES: a slide, a folder, a table of paths or a study."
    if problem["type"] == "extra_forbidden":
        close = difflib.get_close_matches(key, _keys(), n=1)
        return f"There is no setting {key!r}." + "".join(f" Did you mean {name!r}?" for name in close)
    return f"The setting {key} cannot be {problem['input']!r}. {problem['msg'].removeprefix('Value error, ')}."
