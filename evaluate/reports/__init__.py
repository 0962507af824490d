"""The `report` command: one HTML file that shows what runs do, and where they fail."""

from arca.evaluate.reports.page import report

__all__ = ["report"]
