"""The viewer's addresses. A slide is asked for by its id, and no request names a file that is then sent."""

from collections.abc import Callable
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, Literal
from uuid import UUID

import imagecodecs
import simplejpeg
from pydantic import BaseModel, Field, ValidationError, validate_call
from pydantic_core import to_json
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp
from xstatic.pkg import leaflet

from hepascope.errors import InputError, SlideError
from hepascope.report.style import THEME
from hepascope.slides.frames import Frame, slide_box
from hepascope.steps.stored import MovedSlideError, patient_page
from hepascope.tissue.classes import CLASSES
from hepascope.viewer import outlines, teaching
from hepascope.viewer.cohort import cohort_list
from hepascope.viewer.guard import Guard
from hepascope.viewer.relocation import relocate
from hepascope.viewer.session import Session, Shown

TILE_PX, PLACE_PX = 256, 192
_JPEG_QUALITY = 90
# A study may come from anyone, so its pages run no script and get an origin of their own.
_STORED_PAGE = {
    "Content-Security-Policy": "sandbox allow-modals; default-src 'none'; img-src data:; style-src 'unsafe-inline'"
}

Microns = Annotated[float, Field(gt=-1e7, lt=1e7)]
Ring = Annotated[list[tuple[Microns, Microns]], Field(min_length=3, max_length=100_000)]
Polygons = Annotated[list[Annotated[list[Ring], Field(min_length=1)]], Field(min_length=1)]
TissueClass = Literal[CLASSES]  # type: ignore[valid-type]
Zoom = Annotated[int, Field(ge=-12, le=3)]  # 0 shows level-0 pixels, and each step up halves the pixel size
Index = Annotated[int, Field(ge=0, le=10**6)]


class Pages:
    """A method's arguments come from the query, the path and the JSON body, and are checked against its types."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.layers = lru_cache(4)(lambda shown: _slide_facts().layers_of(shown))

    def cohort(self) -> dict[str, Any]:
        self.session.refresh()
        return cohort_list(self.session.stored) | {"key": self.session.key}

    def slide(self, slide: str) -> dict[str, Any]:
        try:
            shown = self.session.shown(slide)
        except SlideError as error:
            return {"problem": str(error), "has_moved": isinstance(error, MovedSlideError)}
        return {"mpp": shown.slide.mpp, "box": slide_box(shown.slide), "teachable": self._teachable(shown)}

    def overlays(self, slide: str) -> dict[str, Any]:
        shown = self.session.shown(slide)
        layers = [layer.described() for layer in self.layers(shown).values()]
        return {"layers": layers, "tops": _slide_facts().top_places(shown)}

    def tile(self, slide: str, layer: str, z: Zoom, x: Index, y: Index, version: int = 0) -> Response:
        """`version` only makes a changed overlay's address new to the browser."""
        shown = self.session.shown(slide)
        mpp = shown.slide.mpp / 2**z
        frame = Frame((x * TILE_PX * mpp, y * TILE_PX * mpp), (TILE_PX, TILE_PX), mpp)
        if layer == "stain":
            return _stain(shown, frame)
        found = self.layers(shown).get(layer)
        if found is None or mpp > (found.coarsest_mpp or mpp):
            raise InputError(f"This slide has no overlay {layer} at this zoom.")
        return Response(bytes(imagecodecs.png_encode(found.paint(frame), level=1, filter=0)), media_type="image/png")

    def place(
        self, slide: str, x_um: Microns, y_um: Microns, side_um: Annotated[float, Field(ge=1, le=1e5)]
    ) -> Response:
        return _stain(self.session.shown(slide), Frame((x_um, y_um), (PLACE_PX, PLACE_PX), side_um / PLACE_PX))

    def report(self) -> Response:
        return self._stored_file(self.session.stored.study.root / "report.html")

    def patient(self, patient: str) -> Response:
        return self._stored_file(patient_page(self.session.stored.study, patient))

    def sheet(self, pattern: str) -> Response:
        return self._stored_file(teaching.sheet_path(self.session.stored, pattern))

    def teaching(self) -> dict[str, Any]:
        return teaching.teaching_state(self.session.stored)

    def outlines(self, slide: str) -> dict[str, Any]:
        shown = self._taught_on(slide)
        return {"outlines": outlines.outlines_of(shown), "doubts": teaching.least_certain(shown)}

    def save_outline(self, slide: str, key: UUID, name: TissueClass, polygons: Polygons) -> None:
        outlines.save_outline(self._taught_on(slide), str(key), name, polygons)

    def delete_outline(self, slide: str, key: UUID) -> None:
        outlines.delete_outline(self._taught_on(slide), str(key))

    def name_pattern(self, pattern: str, name: TissueClass | Literal[""]) -> None:
        teaching.name_pattern(self.session.stored, pattern, name)

    def teach(self, source: Literal["outlines", "names"]) -> list[dict[str, Any]] | None:
        taught = {"outlines": teaching.teach_from_outlines, "names": teaching.teach_from_names}
        accuracy = taught[source](self.session.stored)
        self.session.refresh()
        return accuracy

    def relocate(self, folder: Annotated[str, Field(pattern=r"^[^\x00]+$")]) -> dict[str, int]:
        found = relocate(self.session.stored, Path(folder))
        self.session.refresh()
        return {"found": found}

    def _teachable(self, shown: Shown) -> bool:
        return self.session.stored.kind == "study" and shown.results.features_path is not None

    def _taught_on(self, slide: str) -> Shown:
        if not self._teachable(shown := self.session.shown(slide)):
            raise InputError(f"{slide} cannot be taught on. That takes a study, and the slide's tile features.")
        return shown

    def _stored_file(self, path: Path) -> Response:
        """Never through a link that leads out of the study."""
        if not (path.is_file() and path.resolve().is_relative_to(self.session.stored.study.root)):
            raise InputError(f"The study has no {path.name}.")
        return FileResponse(path, headers=_STORED_PAGE)


def build_app(session: Session, token: str) -> ASGIApp:
    pages = Pages(session)

    def route(method: str, path: str, handler: Callable[..., Any]) -> Route:
        checked = validate_call(handler)

        def write(**arguments: Any) -> Any:
            with session.writing:
                return checked(**arguments)

        async def endpoint(request: Request) -> Response:
            try:
                body = _Body.model_validate_json(await request.body() or b"{}").model_dump()
                arguments = {**request.query_params, **body, **request.path_params}
                answer = await run_in_threadpool(lambda: (checked if method == "GET" else write)(**arguments))
            except ValidationError as error:
                return _refusal(f"The request is not valid: {error.errors()[0]['msg']}.", 400)
            except outlines.EmptyOutlineError as error:
                return _refusal(str(error), 400)
            except (InputError, OSError) as error:  # a moved slide or a full disk: the page keeps what it sent
                return _refusal(str(error), 409)
            if isinstance(answer, Response):
                return answer
            return Response(to_json(answer, inf_nan_mode="null"), media_type="application/json")

        return Route(path, endpoint, methods=[method])

    routes = [
        route("GET", "/cohort", pages.cohort),
        route("GET", "/slide", pages.slide),
        route("GET", "/overlays", pages.overlays),
        route("GET", "/tiles/{layer}/{z}/{x}/{y}", pages.tile),
        route("GET", "/place", pages.place),
        route("GET", "/report", pages.report),
        route("GET", "/patient", pages.patient),
        route("GET", "/sheet", pages.sheet),
        route("GET", "/teaching", pages.teaching),
        route("GET", "/outlines", pages.outlines),
        route("PUT", "/outlines/{key}", pages.save_outline),
        route("DELETE", "/outlines/{key}", pages.delete_outline),
        route("PUT", "/names", pages.name_pattern),
        route("POST", "/teach", pages.teach),
        route("POST", "/relocate", pages.relocate),
        route("GET", "/theme.css", lambda: FileResponse(THEME)),
        Mount("/leaflet", StaticFiles(directory=leaflet.BASE_DIR)),
        Mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True)),
    ]
    return Guard(Starlette(routes=[Mount(f"/{token}", routes=routes)]), token)


class _Body(BaseModel, extra="allow"):
    """Any JSON object."""


def _slide_facts() -> ModuleType:
    """Overlays take as long to import as all the rest, and the first view need not wait for them."""
    return import_module("hepascope.viewer.slide_facts")


def _stain(shown: Shown, frame: Frame) -> Response:
    rgb = shown.slide.read(*frame.origin_um, frame.size_px, frame.mpp)
    return Response(simplejpeg.encode_jpeg(rgb, _JPEG_QUALITY, colorsubsampling="444"), media_type="image/jpeg")


def _refusal(message: str, status: int) -> Response:
    return JSONResponse({"error": message}, status)
