"""What every self-contained page is made with: templates that escape all text, and pictures held in the page."""

import base64
import io

import jinja2
import numpy as np
from PIL import Image, ImageDraw

from hepascope.report.style import COLOURS

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("hepascope.report"), autoescape=True, undefined=jinja2.StrictUndefined
)
template = _TEMPLATES.get_template


def as_jpeg(rgb: np.ndarray, simulated: bool) -> bytes:
    jpeg, picture = io.BytesIO(), Image.fromarray(rgb)
    if simulated:
        corner, size = (picture.width - 4, 3), max(11, picture.width // 55)
        ImageDraw.Draw(picture).text(
            corner, "Simulated", COLOURS[1], anchor="ra", font_size=size, stroke_width=2, stroke_fill="white"
        )
    picture.save(jpeg, "JPEG", quality=88, subsampling=0)
    return jpeg.getvalue()


def data_uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
