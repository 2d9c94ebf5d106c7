"""Charts as SVG, with no script and nothing to fetch."""

from typing import Any
from xml.etree import ElementTree

SVG = "http://www.w3.org/2000/svg"
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#777777")
"""People with any of the common kinds of colour blindness can tell them apart."""


def new_chart(kind: str, **options: Any) -> Any:
    """`kind` is the name of a pygal class."""
    import pygal  # Slow to import, and most commands draw nothing.

    style = pygal.style.Style(
        background="white",
        font_family="sans-serif",
        colors=COLOURS,
        opacity=1,
        label_font_size=11,
        major_label_font_size=11,
        legend_font_size=12,
        title_font_size=14,
    )
    usual = {"legend_at_bottom": True, "truncate_label": -1, "truncate_legend": -1, "max_scale": 8}
    return getattr(pygal, kind)(style=style, js=[], **usual | options)


def drawn(chart: Any, without: tuple[str, ...] = ("script",)) -> ElementTree.Element:
    root = ElementTree.fromstring(chart.render())
    unwanted = {f"{{{SVG}}}{tag}" for tag in without}
    for parent in list(root.iter()):
        parent[:] = [child for child in parent if child.tag not in unwanted]
    return root


def markup(root: ElementTree.Element) -> str:
    ElementTree.register_namespace("", SVG)
    return ElementTree.tostring(root, encoding="unicode")
