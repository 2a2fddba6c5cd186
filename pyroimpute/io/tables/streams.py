"""A text table's bytes, compressed or not, as its suffix says."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from pyroimpute.errors import InputError

PACKERS: dict[str, Any] = {".gz": gzip, ".bz2": bz2, ".xz": lzma}
DAMAGE = (EOFError, UnicodeError, gzip.BadGzipFile, lzma.LZMAError, zipfile.BadZipFile, zlib.error)


@contextmanager
def open_text(path: Path, encoding: str | None) -> Iterator[TextIO]:
    """With no encoding, any 8-bit text comes through unchanged. So does a byte-order mark."""
    try:
        with ExitStack() as stack:
            if path.suffix.lower() == ".zip":
                archive = stack.enter_context(zipfile.ZipFile(path))
                names = [
                    each for each in archive.namelist() if each[0] not in "._" and each[-1] != "/"
                ]
                if len(names) != 1:
                    raise InputError(f"{path} holds {len(names)} files. Take the table out of it.")
                raw: Any = archive.open(names[0])
            else:
                raw = PACKERS.get(path.suffix.lower(), io).open(path, "rb")
            errors = "strict" if encoding else "surrogateescape"
            yield stack.enter_context(io.TextIOWrapper(raw, encoding or "utf-8", errors, ""))
    except DAMAGE as error:
        raise InputError(f"Cannot read {path}: {error}.") from None


@contextmanager
def text_sink(file: BinaryIO, path: Path, encoding: str | None) -> Iterator[TextIO]:
    """For `file`, which will become `path`."""
    with ExitStack() as stack:
        raw: Any = file
        if path.suffix.lower() == ".zip":
            archive = stack.enter_context(zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED))
            raw = stack.enter_context(archive.open(path.stem, "w", force_zip64=True))
        elif path.suffix.lower() == ".gz":  # which would otherwise record the temporary name
            raw = stack.enter_context(gzip.GzipFile(path.stem, "wb", 6, file))
        elif packer := PACKERS.get(path.suffix.lower()):
            raw = stack.enter_context(packer.open(file, "wb"))
        text = io.TextIOWrapper(raw, encoding or "utf-8", "surrogateescape", "")
        stack.callback(text.detach)
        yield text
