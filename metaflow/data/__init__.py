"""Users' files in, results out. Every fault is a UsageError, and a format's library is imported on first use."""

from metaflow.data.destinations import check_destination, check_file, wanted, write_files, write_output, write_text
from metaflow.data.documents import read_document
from metaflow.data.encoding import decode, is_binary
from metaflow.data.folders import walk
from metaflow.data.inputs import Inputs, first, load_inputs
from metaflow.data.previews import describe, preview
from metaflow.data.reading import read_text
from metaflow.data.structured import read_json
from metaflow.data.writers import render

__all__ = [
    "Inputs",
    "check_destination",
    "check_file",
    "decode",
    "describe",
    "first",
    "is_binary",
    "load_inputs",
    "preview",
    "read_document",
    "read_json",
    "read_text",
    "render",
    "walk",
    "wanted",
    "write_files",
    "write_output",
    "write_text",
]
