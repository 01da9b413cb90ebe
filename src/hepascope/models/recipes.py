"""From the names that a user gives to the models that are trained, each with the parts that it is built on."""

import difflib
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass

from hepascope.errors import InputError
from hepascope.models.catalogue import ENSEMBLE_PARTS, MODELS, TABLES, Need
from hepascope.settings import ModelSettings, Strict, TaskName

_SLIDES = "the slides themselves"
NEEDS_IN_WORDS: dict[Need, str] = {
    "bag": "tile features",
    "coordinates": "the position of each tile (.h5 files with `coords`, or the slides)",
    "tissue": _SLIDES,
    "fine map": "a tissue classifier that can map tiles of 150 pixels",
    "tumour": "a tissue class named tumour (see `hepascope teach`)",
    "views": _SLIDES,
    "graphs": _SLIDES,
    "covariates": "--covariates",
    "site": "two or more hospitals (--site)",
}


class Recipe(Strict):
    name: str
    parts: tuple[Recipe, ...] = ()

    def with_parts(self) -> Iterator[Recipe]:
        """This one, and then all that it is built on."""
        yield self
        for part in self.parts:
            yield from part.with_parts()

    def needs(self, settings: ModelSettings) -> set[Need]:
        return {need for each in self.with_parts() for need in _own_needs(each.name, settings)}

    def needs_to_predict(self, settings: ModelSettings) -> set[Need]:
        own = (_own_needs(each.name, settings) - MODELS[each.name].only_in_training for each in self.with_parts())
        return set().union(*own)

    @property
    def is_quick(self) -> bool:
        return all(part.is_quick for part in self.parts) if self.parts else MODELS[self.name].is_quick


@dataclass(frozen=True)
class Selection:
    recipes: Sequence[Recipe]  # the primary model first
    left_out: dict[str, str]  # a table's models that the input cannot feed, and what each lacks

    def needs(self, settings: ModelSettings) -> set[Need]:
        return {need for recipe in self.recipes for need in recipe.needs(settings)}


def check_names(names: Sequence[str]) -> None:
    known = [*MODELS, *TABLES]
    for name in names:
        if name not in known:
            hint = "".join(f" Did you mean {close}?" for close in difflib.get_close_matches(name, known, n=1))
            shown = [each for each in known if each in TABLES or not MODELS[each].fixed]
            raise InputError(f"There is no model {name!r}.{hint} --models takes {', '.join(shown)}.")


def expanded(names: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(model for name in names for model in TABLES.get(name, (name,))))


def select(names: Sequence[str], task: TaskName, settings: ModelSettings, available: Set[Need]) -> Selection:
    """The named models, then their parts. Only a model named by itself, or a whole table, must be possible."""

    def recipe(name: str) -> Recipe:
        if name == "ensemble":
            return Recipe(name=name, parts=tuple(filter(is_fed, map(recipe, ENSEMBLE_PARTS[task]))))
        return Recipe(name=name, parts=tuple(map(recipe, MODELS[name].parts)))

    def is_fed(each: Recipe) -> bool:
        return each.needs(settings) <= available

    recipes = [recipe(name) for name in expanded(names)]
    left_out = {each.name: in_words(each.needs(settings) - available) for each in recipes if not is_fed(each)}
    for name in names:
        if left_out.keys() >= set(members := expanded([name])):
            usable = [other for other, row in MODELS.items() if not row.fixed and is_fed(recipe(other))]
            raise InputError(
                f"The model {name} needs {left_out[members[0]]}, which this input lacks. "
                f"It can feed: {', '.join(usable)}."
            )
    fed = list(filter(is_fed, recipes))
    return Selection(list(dict.fromkeys([*fed, *(part for each in fed for part in each.with_parts())])), left_out)


def in_words(needs: Set[Need]) -> str:
    return " and ".join(dict.fromkeys(words for need, words in NEEDS_IN_WORDS.items() if need in needs))


def _own_needs(name: str, settings: ModelSettings) -> set[Need]:
    """A row's needs, as the settings of the papers' models change them."""
    row = MODELS[name]
    own, needs = row.own_settings(settings), set(row.needs)
    if row.code.startswith("duxplore.macro") and own.duxplore.fine_map:
        needs.add("fine map")
    if row.code.startswith("duxplore.micro") and own.duxplore.sampler == "tumour":
        needs.add("tumour")
    if row.code.startswith("argus") and not own.argus.geometry:
        needs.discard("graphs")
    return needs
