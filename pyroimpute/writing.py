"""Writing that never leaves half a file."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from pyroimpute.errors import InputError


def check_writable(path: Path) -> None:
    """Raise now what writing `path` would raise later."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file.")
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: there is no folder {path.parent}. Create it first.")
    try:
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise InputError(f"Cannot write in {path.parent}: {error.strerror}.") from error


def check_output(path: Path, suffixes: Sequence[str]) -> Path:
    """`path`, if it can be written and its suffix names one of these formats."""
    if path.suffix.lower() not in suffixes:
        raise InputError(f"Cannot tell what to write to {path}. End it in {', '.join(suffixes)}.")
    check_writable(path)
    return path


def check_model_output(path: Path, overwrite: bool) -> None:
    check_writable(path)
    if path.is_file() and path.stat().st_size and not overwrite:
        raise InputError(
            f"{path} exists. Choose another name, or replace it with --overwrite (overwrite=True)."
        )


def protect_inputs(inputs: Iterable[Path | None], outputs: Iterable[Path], remedy: str) -> None:
    """Refuse an output that is one of the inputs, under any name."""

    def identity(path: Path) -> tuple[int, int]:
        status = path.stat()
        return status.st_dev, status.st_ino

    taken = {identity(path) for path in inputs if path}
    for path in outputs:
        if path.exists() and identity(path) in taken:
            raise InputError(f"{path} is an input. {remedy}")


@contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    """Whenever writing to this is stopped, `path` is the earlier file or the whole new one."""
    if path.exists() and not path.is_file():
        raise InputError(f"Cannot write {path}: it is not an ordinary file.")
    path = path.resolve() if path.is_symlink() else path
    temporary = path.with_name(f".pyroimpute-{uuid.uuid4().hex}.part")
    try:
        with temporary.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if (
            path.exists() and path.stat().st_nlink > 1
        ):  # renaming would part it from its other names
            shutil.copyfile(temporary, path)
            return
        if path.exists():
            shutil.copymode(path, temporary)  # a private file stays private
        temporary.replace(path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        temporary.unlink(missing_ok=True)
