"""Runs side by side, as figures and as one HTML page."""

from tuneup.cli.runs.report.gather import compare
from tuneup.cli.runs.report.page import as_html, is_page

__all__ = ["as_html", "compare", "is_page"]
