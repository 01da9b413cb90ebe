"""The one figure style, and how a figure is saved."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which stay apart under every common colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#8C8C00")
INK, GREY = "#1d2430", "#7a828e"
COLUMN_INCHES = 3.5  # a journal's single column
THEME = Path(__file__).with_name("templates") / "theme.css"  # the colours and type of every page
_FONTS = ("Arial", "Helvetica", "Liberation Sans", "DejaVu Sans", "Noto Sans CJK SC", "Microsoft YaHei", "PingFang SC")


@contextmanager
def house_style() -> Iterator[None]:
    import matplotlib.font_manager  # slow, and the viewer wants only the colours

    installed = set(matplotlib.font_manager.fontManager.get_font_names())
    style: dict[Any, Any] = {
        "font.family": [*(name for name in _FONTS if name in installed), "sans-serif"],
        "font.size": 8,
        "text.parse_math": False,  # a label with dollar signs is text
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.linewidth": 0.6,
        "axes.titlesize": 8,
        "xtick.major.width": 0.6,
        "ytick.major.width": 0.6,
        "lines.linewidth": 1.3,
        "legend.frameon": False,
        "figure.constrained_layout.use": True,
        "svg.fonttype": "none",  # text stays editable
        "svg.hashsalt": "hepascope",
        **dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"), INK),
    }
    with matplotlib.rc_context(style), warnings.catch_warnings():
        # In the SVG, which the page shows, the reader's own fonts draw any such glyph.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def rendered(figure: Figure, simulated: bool) -> dict[str, bytes]:
    """The figure as SVG and PNG, by suffix."""
    if simulated:
        figure.suptitle("Simulated data", x=0.99, ha="right", fontsize=7, color=COLOURS[1], style="italic")
    svg, png = io.BytesIO(), io.BytesIO()
    figure.savefig(png, format="png", dpi=300)
    figure.set_layout_engine("none")  # laid out once is enough
    figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None, "Type": None, "Format": None})
    return {".svg": svg.getvalue(), ".png": png.getvalue()}
