"""A result as the bytes of each output format."""

import io
import json
import re
from collections.abc import Callable
from typing import Any

from metaflow.data.grids import as_grid, cell_string, is_rows
from metaflow.data.markdown import as_markdown
from metaflow.data.structured import well_formed
from metaflow.errors import UsageError

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")
_HARMLESS = re.compile(r"[+-]?[0-9.,]*(?:[0-9][eE][+-]?[0-9]+)?%?")
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_LENGTH = 1_048_576, 16_384, 32_767


def render(result: Any) -> str:
    """Text as it is, and anything else as readable JSON."""
    return well_formed(result if isinstance(result, str) else json.dumps(result, ensure_ascii=False, indent=2))


def utf8(text: str) -> bytes:
    return well_formed(text).encode()


def _lines(text: str) -> bytes:
    return utf8(text if text.endswith("\n") or not text else text + "\n")


def _json_lines(result: Any) -> bytes:
    if isinstance(result, dict) and len(result) == 1 and is_rows(rows := next(iter(result.values()))):
        result = rows
    lines = (json.dumps(item, ensure_ascii=False) for item in (result if isinstance(result, list) else [result]))
    # Python's splitlines(), among others, takes these for line ends.
    return _lines(re.sub("[\x85\u2028\u2029]", lambda match: f"\\u{ord(match[0]):04x}", "\n".join(lines)))


def _delimited(result: Any, delimiter: str) -> bytes:
    columns, rows = as_grid(result)
    # Quoted on all three delimiters, unlike by the csv module: Excel splits at the one of its locale,
    # and `a;=1+1` would then hold a formula.
    special = re.compile('[,;\t"\r\n]')

    def field(value: Any) -> str:
        text = cell_string(value)
        if _FORMULA.match(text) and not _HARMLESS.fullmatch(text):
            text = f"'{text}"
        return '"' + text.replace('"', '""') + '"' if special.search(text) else text

    lines = [(delimiter.join(map(field, row)) or '""') + "\r\n" for row in [columns, *rows] if row]
    return utf8("\ufeff" + "".join(lines))


def _workbook(result: Any) -> bytes:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.utils import get_column_letter

    columns, rows = as_grid(result)
    if len(rows) >= _SHEET_ROWS or len(columns) > _SHEET_COLUMNS:
        raise UsageError("the result has more rows or columns than a sheet holds. Write it as .csv or .jsonl.")
    for number, row in enumerate([columns, *rows], 1):
        for at, value in enumerate(row, 1):
            if isinstance(value, str) and len(value) > _CELL_LENGTH // 7 and _units(value) > _CELL_LENGTH:
                raise UsageError(
                    f"cell {get_column_letter(at)}{number} has more than the {_CELL_LENGTH:,} characters that "
                    "a cell holds. Write it as .csv or .jsonl."
                )
    book = Workbook(write_only=True)
    sheet = book.create_sheet("Result")
    sheet.freeze_panes = "A2"
    for at, column in enumerate(columns):
        longest = max(len(cell_string(value)) for value in [column, *(row[at] for row in rows[:100])])
        sheet.column_dimensions[get_column_letter(at + 1)].width = min(max(longest + 2, 10), 60)

    def cell(value: Any) -> Any:
        if isinstance(value, int) and abs(value) >= 10**15:  # a sheet would round it
            value = str(value)
        if not isinstance(value, str):
            return value
        text = WriteOnlyCell(sheet, _for_xml(value))
        text.data_type = "s"
        if _FORMULA.match(value):
            text.quotePrefix = True  # so that it stays text when the cell is edited
        return text

    for row in [columns, *rows]:
        sheet.append([cell(value) for value in row])
    book.save(stream := io.BytesIO())
    return stream.getvalue()


def _for_xml(text: str) -> str:
    unfit = "[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)"
    return re.sub(unfit, lambda match: f"_x{ord(match[0]):04X}_", well_formed(text))


def _units(text: str) -> int:
    return len(_for_xml(text).encode("utf-16-le")) // 2


TABLES: dict[str, Callable[[Any], bytes]] = {
    ".csv": lambda result: _delimited(result, ","),
    ".tsv": lambda result: _delimited(result, "\t"),
    ".xlsx": _workbook,
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
}
TEXTS: dict[str, Callable[[Any], bytes]] = {
    ".md": lambda result: _lines(as_markdown(result)),
    ".markdown": lambda result: _lines(as_markdown(result)),
    ".txt": lambda result: _lines(render(result)),
}
WRITERS = TABLES | TEXTS | {".json": lambda result: _lines(json.dumps(result, ensure_ascii=False, indent=2))}
