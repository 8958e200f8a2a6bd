"""The text of a document: plain text, PDF or Word."""

import io
from pathlib import Path

from metaflow.data.reading import StrPath, as_text, check_size, read_bytes
from metaflow.data.structured import well_formed
from metaflow.data.words import listed
from metaflow.display import counted
from metaflow.errors import UsageError

DOCUMENTS = ("pdf", "docx")
_LIGATURES = {0xFB00 + at: letters for at, letters in enumerate(("ff", "fi", "fl", "ffi", "ffl", "st", "st"))}


def read_document(path: StrPath) -> str:
    file = Path(path)
    return document_text(read_bytes(file, str(path)), str(path), file.suffix.lower()[1:], [])


def document_text(data: bytes, name: str, kind: str, notes: list[str], encoding: str = "") -> str:
    if kind == "pdf" or data.startswith(b"%PDF-"):
        return _pdf_text(data, name, notes)
    if kind == "docx":
        from metaflow.data.word import word_text

        return word_text(data, name, notes)
    return as_text(data, name, notes, encoding)


def _pdf_text(data: bytes, name: str, notes: list[str]) -> str:
    import logging

    from pypdf import PdfReader

    from metaflow.data.packages import damage_reported

    # Without a handler, each small flaw that pypdf mends would be printed.
    if not (logger := logging.getLogger("pypdf")).handlers:
        logger.addHandler(logging.NullHandler())
    pages, size = [], 0
    with damage_reported(name, "PDF"):
        reader = PdfReader(io.BytesIO(data))
        if reader.is_encrypted and not reader.decrypt(""):
            raise UsageError(f"{name} needs a password. Open it, and save or print a copy without one.")
        for page in reader.pages:
            pages.append(page.extract_text().strip())
            size += len(pages[-1])
            check_size(size, name)
        fields = [f"{key}: {value}" for key, value in (reader.get_form_text_fields() or {}).items() if value]
    if not any(pages) and not fields:
        raise UsageError(f"{name} has no text: it is a scan, or blank. Run OCR on it first, as with ocrmypdf.")
    notes.append(counted(len(pages), "page"))
    if blank := [str(number) for number, text in enumerate(pages, 1) if not text]:
        notes.append(f"no text on page {listed(blank)} (scanned or blank)")
    return well_formed("\n\n".join(filter(None, [*pages, "\n".join(fields)]))).translate(_LIGATURES)
