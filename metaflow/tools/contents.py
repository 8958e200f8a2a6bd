"""The text of bytes that a tool has read or fetched."""

import tempfile
from pathlib import Path

from metaflow.data import decode, is_binary, read_document
from metaflow.errors import UsageError
from metaflow.tools.tool import ToolFailure

DOCUMENTS = (".pdf", ".docx")


def text_of(name: str, data: bytes, suffix: str) -> str:
    try:
        if suffix in DOCUMENTS:
            return _document(name, data, suffix)
        if is_binary(data):
            raise ToolFailure(f"{name} is not text, PDF or Word ({len(data):,} bytes)")
        return decode(data)[0]
    except UsageError as error:
        raise ToolFailure(f"{name}: {error}") from None


def _document(name: str, data: bytes, suffix: str) -> str:
    # From a copy, since the reader opens by name and would follow a link that was swapped in after the check.
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, f"document{suffix}")
        copy.write_bytes(data)
        try:
            return read_document(copy)
        except UsageError as error:
            raise ToolFailure(str(error).replace(str(copy), name)) from None
