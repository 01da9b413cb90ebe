"""Finding slides again after they have moved."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from hepascope.errors import InputError
from hepascope.settings import typed_path
from hepascope.slides.discover import find_slides, slide_files, slide_id
from hepascope.steps.sources import Entry, store_sources
from hepascope.steps.stored import StoredStudy
from hepascope.store.fingerprint import content_identity


def relocate(stored: StoredStudy, folder: Path) -> int:
    """Point the study at those of its slides that lie below `folder`, and count them.

    A file must have the name and the content of a slide, so no other file can be made to show.
    """
    by_name = defaultdict(list)
    for path in find_slides(typed_path(folder).absolute()):
        by_name[slide_id(path)].append(path)

    def found(entry: Entry) -> Entry:
        paths = (path for path in by_name[slide_id(entry.path)] if path.exists())
        same = (path for path in paths if content_identity(slide_files(path)) == entry.identity)
        return entry.with_(path=next(same, entry.path))

    with stored.study.locked():
        sources = StoredStudy.at(stored.study.root).sources
        entries = list(map(found, sources.entries))
        moved = sum(new.path != old.path for new, old in zip(entries, sources.entries, strict=True))
        if not moved:
            raise InputError(f"{folder} holds none of the missing slides, under the same name and unchanged.")
        store_sources(stored.study, replace(sources, entries=entries))
    return moved
