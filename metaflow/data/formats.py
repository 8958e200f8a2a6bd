"""One file's bytes as a value, by its extension or, with none to go by, its content."""

from contextlib import suppress
from pathlib import PurePath
from typing import Any

from metaflow.data.documents import DOCUMENTS, document_text
from metaflow.data.encoding import is_binary
from metaflow.data.options import Options
from metaflow.data.reading import as_text
from metaflow.data.structured import parse_json, parse_toml, unfenced
from metaflow.errors import UsageError

_ALIASES = {"tab": "tsv", "xlsm": "xlsx", "ndjson": "jsonl", "yml": "yaml"}
_EXPORTS = dict.fromkeys(("xls", "xlsb", "ods", "numbers", "parquet"), "Save it as .xlsx or .csv")
_EXPORTS |= dict.fromkeys(("doc", "odt", "pages", "pptx", "ppt", "epub"), "Save it as .docx or PDF")
_EXPORTS |= dict.fromkeys(("zip", "gz", "tgz", "7z", "tar"), "Unpack it first")
_TABLES = ("csv", "tsv", "xlsx")
_APPLIES = {"sheet": ("xlsx",), "formulas": ("xlsx",), "delimiter": _TABLES[:2], "quotes": _TABLES[:2]}
_APPLIES |= {"header": _TABLES, "skip": _TABLES, "ragged": _TABLES, "duplicates": _TABLES, "ignored": ("folder",)}


def parse_file(data: bytes, name: str, options: Options, notes: list[str], *, piped: bool = False) -> Any:
    extension = PurePath(name).suffix.lower()[1:]
    kind = options.format or _packed_kind(data) or _ALIASES.get(extension, extension)
    if not options.format and options.delimiter and kind not in _TABLES:
        kind = "csv"
    elif kind in ("xlsx", "xls") and not is_binary(data) and not data.lstrip(b"\xef\xbb\xbf \r\n").startswith(b"<"):
        kind = "csv"  # many sites' "export to Excel"
    if not (piped and not kind):
        check_options(options, kind, name)
    if kind == "xlsx":
        from metaflow.data.sheets import parse_workbook

        return parse_workbook(data, name, options, notes)
    if kind in DOCUMENTS:
        return document_text(data, name, kind, notes)
    if not options.encoding and is_binary(data) and kind in _TABLES and not is_binary(data.replace(b"\0", b"")):
        notes.append("dropped NUL characters")  # the padding of fixed-width exports
        data = data.replace(b"\0", b"")
    if not options.encoding and is_binary(data):
        advice = _EXPORTS.get(kind, "Convert it to text, PDF, docx, xlsx or CSV")
        raise UsageError(f"{name} is a binary file of a kind that cannot be read. {advice}.")
    text = as_text(data, name, notes, options.encoding)
    return _sniffed(text, name, options, notes) if piped and not kind else _parsed(text, name, kind, options, notes)


def check_options(options: Options, kind: str, name: str) -> None:
    for option, kinds in _APPLIES.items():
        if getattr(options, option) and kind not in kinds:
            given = options.sheet if option == "sheet" else option
            raise UsageError(f"#{given} does not apply to {name}: the {option} option is for {', '.join(kinds)}.")


def _packed_kind(data: bytes) -> str:
    if data.startswith(b"PK\x03\x04"):
        # The names of a zip file's parts are listed, unpacked, at its end.
        parts = data[-(2**18) :]
        return "xlsx" if b"xl/workbook.xml" in parts else "docx" if b"word/document" in parts else ""
    return "pdf" if data.startswith(b"%PDF-") else ""


def _parsed(text: str, name: str, kind: str, options: Options, notes: list[str]) -> Any:
    if kind in ("csv", "tsv", "json", "jsonl", "yaml", "toml"):
        text = unfenced(text)
    if kind in ("csv", "tsv"):
        from metaflow.data.delimited import parse_delimited

        return parse_delimited(text, name, "," if kind == "csv" else "\t", options, notes)
    if kind == "yaml":
        from metaflow.data.yamls import parse_yaml

        return parse_yaml(text, name, notes)
    if kind in ("json", "jsonl"):
        return parse_json(text, name, notes, lines=kind == "jsonl" or None)
    return parse_toml(text, name, notes) if kind == "toml" else text


def _sniffed(text: str, name: str, options: Options, notes: list[str]) -> Any:
    from metaflow.data.delimited import looks_delimited

    if text.lstrip().startswith(("{", "[")):
        with suppress(UsageError):
            return _parsed(text, name, "json", options, notes)
    elif options._replace(encoding="") != Options() or looks_delimited(text):
        return _parsed(text, name, "csv", options, notes)
    return text
