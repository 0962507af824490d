"""The sheets of an Excel or OpenDocument workbook."""

import logging
from pathlib import Path
from typing import Any

from arca.cache.errors import ArcaError, printable
from arca.extract.annotations.names import splits_in
from arca.extract.annotations.own import has_own_keys
from arca.extract.annotations.rows import NO_SPLIT, Reading
from arca.extract.annotations.spreadsheets import NO_HEADER, TITLE_LINES, Cell, read_table

logger = logging.getLogger(__name__)

Sheets = dict[str, list[list[Cell]]]  # by name


def load_sheets(path: Path) -> Sheets:
    """A hidden sheet is left empty."""
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
        return {
            each.name: _cells(workbook, each.name) if each.visible == SheetVisibleEnum.Visible else []
            for each in workbook.sheets_metadata
            if each.typ == SheetTypeEnum.WorkSheet
        }


def read_sheets(path: Path, sheets: Sheets) -> Reading:
    """The rows of every sheet that has a header. A sheet's name, such as val, is the split of rows that name none."""
    whole, passed_over = Reading([], []), []
    for name, rows in sheets.items():
        header = next((place for place, cells in enumerate(rows[:TITLE_LINES]) if has_own_keys(map(str, cells))), None)
        if header is None:
            passed_over.append(name)
            continue
        lines = [(f"{name.replace(', ', ' ')} row {number}", cells) for number, cells in enumerate(rows, 1)][header:]
        splits = splits_in(name)
        reading = read_table(path, lines, split=min(splits) if len(splits) == 1 else NO_SPLIT)
        if len(splits) > 1 and any(row.split == NO_SPLIT for row in reading.rows):
            raise ArcaError(
                f"In {path}, the sheet {name} is named for two splits. Give its rows a split, or rename it."
            )
        whole.rows.extend(reading.rows)
        whole.problems.extend(reading.problems)
    if len(passed_over) == len(sheets):
        raise ArcaError(f"{path} has no sheet that arca reads. {NO_HEADER}")
    if passed_over:
        logger.warning(
            printable(f"{path}: passing over sheets that are hidden or have no header: {', '.join(passed_over)}.")
        )
    return whole


def _cells(workbook: Any, name: str) -> list[list[Cell]]:
    """Read one sheet. A merged cell's value stands in each of its rows."""
    from python_calamine import MergedCellsNotSupported

    try:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
        merged = sheet.merged_cell_ranges
    except MergedCellsNotSupported:  # in OpenDocument they stay blank, as in CSV
        sheet, merged = workbook.get_sheet_by_name(name, load_merged_cells=False), []
    rows = [list(map(_cell, row)) for row in sheet.to_python(skip_empty_area=False)]
    for (top, left), (bottom, _) in merged:
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _cell(value: object) -> Cell:
    return float(value) if isinstance(value, int | float) and not isinstance(value, bool) else str(value).strip()
