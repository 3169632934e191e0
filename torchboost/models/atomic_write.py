"""Replaces a file atomically, so that a failed or interrupted write leaves the previous content."""

import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

# Matches the temporary files that `open_atomically` leaves if its process is killed.
TEMPORARY_FILE_PATTERN = f".{'[0-9a-f]' * 16}.partial"


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
    with open_atomically(path) as file:
        file.write(content)


@contextmanager
def open_atomically(
    path: str | os.PathLike[str], before_replace: Callable[[], None] = lambda: None
) -> Iterator[BinaryIO]:
    """Yield a temporary file that is renamed to `path` when the block ends without an exception.

    `before_replace` is called just before the rename, and cancels it by raising.
    """
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = target.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with temporary_path.open("xb") as file:
            with suppress(FileNotFoundError):
                shutil.copymode(target, temporary_path)  # an existing file keeps its permissions
            yield file
            file.flush()
            os.fsync(file.fileno())
        before_replace()
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)
