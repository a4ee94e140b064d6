"""Draws a task's markers to scale, as a PDF."""

import textwrap
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch, Polygon
from matplotlib.path import Path as Outline

from her.arms.rig import markers
from her.arms.rig.workcell import Workcell
from her.formats import storage

PAGE = np.array([0.21, 0.2794])  # as wide as A4 and as high as US Letter, so that it fits both
_MARGINS = np.array([0.02, 0.039])
_INCH = 0.0254


def pages(cell: Workcell) -> list[Figure]:
    sheet = "The sheet, for her calibrate. Lay it flat, square to the arm's base, with this edge away from the arm."
    card = "The card, for her calibrate. Glue it to stiff card and cut it out. The fingertips pinch it at the cross."
    figures = [_page(markers.sheet(), sheet), _page(markers.card(cell), card)]
    figures[1].axes[0].plot(0, 0, "k+", markersize=12)
    for name, board in markers.on_objects(cell).items():
        use = "fold it round the box" if len(board.markers) > 1 else "glue it to the top, so that the outlines agree"
        figures.append(_page(board, f"{name}: cut it out, and {use}."))
    return figures


def write_pdf(figures: list[Figure], path: Path) -> None:
    with storage.drafted(path) as draft, PdfPages(draft) as pdf:
        for figure in figures:
            pdf.savefig(figure, bbox_inches=figure.bbox_inches, facecolor="white")


def is_oversize(figure: Figure) -> bool:
    return bool((figure.get_size_inches() * _INCH > PAGE + 1e-6).any())


def _page(board: markers.Board, caption: str) -> Figure:
    corners = np.concatenate(board.outlines)
    size = np.maximum(PAGE, np.ptp(corners, axis=0) + _MARGINS)
    centre = (corners.min(0) + corners.max(0)) / 2
    (left, bottom), (right, top) = centre - size / 2, centre + size / 2
    figure = Figure(figsize=tuple(size / _INCH))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(left, right), ylim=(bottom, top))
    axes.set_axis_off()
    for outline in board.outlines:
        axes.add_patch(Polygon(outline, fill=False, edgecolor="0.7", linewidth=0.4))
    square = np.array([[0, 0], [1, 0], [1, -1], [0, -1], [0, 0]])
    for marker in board.markers:
        cells = np.argwhere(marker.cells)[:, None, ::-1] * [1, -1] + square
        shapes = marker.printed + marker.edge * (cells / markers.CELLS + [-0.5, 0.5])
        # One path for all the cells, so that no seam shows between them.
        whole = Outline.make_compound_path(*(Outline(shape, closed=True) for shape in shapes))
        axes.add_patch(PathPatch(whole, facecolor="black", linewidth=0))
    words: dict[str, Any] = {"ha": "center", "fontsize": 8, "color": "black", "parse_math": False}
    axes.text(centre[0], top - 0.011, textwrap.fill(caption, 125), va="top", **words)
    axes.plot(centre[0] + np.array([-0.05, 0.05]), [bottom + 0.016] * 2, "k|-", linewidth=0.8)
    axes.text(centre[0], bottom + 0.01, "Print at actual size (100%). This line is then 100 mm long.", **words)
    return figure
