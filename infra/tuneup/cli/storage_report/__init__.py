"""What a storage benchmark's results say, as text, as JSON and as a plot."""

from tuneup.cli.storage_report.figures import Report
from tuneup.cli.storage_report.files import read_report
from tuneup.cli.storage_report.plot import as_svg
from tuneup.cli.storage_report.text import as_json, as_text

__all__ = ["Report", "as_json", "as_svg", "as_text", "read_report"]
