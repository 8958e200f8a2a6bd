"""What xlsx and docx share: both are zip files of XML."""

import io
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager

from metaflow.data import limits
from metaflow.errors import UsageError


@contextmanager
def opened(data: bytes, name: str, kind: str) -> Iterator[io.BytesIO]:
    """The file as a stream, once it is known to unpack to a sane size."""
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise UsageError(
            f"{name} has a password, or is in the old Office format. Save it as .{kind}, with no password."
        )
    with damage_reported(name, kind):
        # zipfile never unpacks more than a part's declared size, so the declarations can be trusted.
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            parts = archive.infolist()
        dense = sum(part.file_size for part in parts if part.file_size > limits.MAX_PACKING * part.compress_size)
        if dense > 16 * limits.MIB or sum(part.file_size for part in parts) > limits.MAX_UNPACKED:
            raise UsageError(
                f"{name} unpacks to more than the limit of {limits.MAX_UNPACKED // limits.MIB} MiB, or of "
                f"{limits.MAX_PACKING} times its size. Export it as CSV or text."
            )
        yield io.BytesIO(data)


@contextmanager
def damage_reported(name: str, kind: str) -> Iterator[None]:
    """The libraries raise errors of any class on a damaged file, and warn about features that reading ignores."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except UsageError:
        raise
    except Exception as error:
        reason = str(error).partition("\n")[0][:100] or type(error).__name__
        raise UsageError(f"{name} is damaged, or is no {kind} file ({reason}). Open it and save it again.") from None
