"""Putting a new file or folder in place, such that no failure harms the old one."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def aside(path: Path) -> Iterator[Path]:
    """A place to write. It is renamed to `path` if the block ends well, and otherwise removed."""
    if not path.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "No such folder", str(path.parent))
    scratch = Path(tempfile.mkdtemp(".saving", f".{path.name[:40]}.", path.parent))
    new, old = scratch / "new", scratch / "old"
    try:
        yield new
        _flush(new)
        if path.exists() and path.is_dir() == new.is_dir():
            shutil.copymode(path, new)
        # A rename replaces only a file by a file.
        if path.exists() and (path.is_dir() or new.is_dir()):
            os.replace(path, old)
        os.replace(new, path)
    finally:
        if old.exists() and not path.exists():
            os.rename(old, path)
        shutil.rmtree(scratch, ignore_errors=True)


def _flush(written: Path) -> None:
    """Or a power cut could leave the new name on bytes that never reached the disk."""
    for path in filter(Path.is_file, [written, *written.rglob("*")]):
        with path.open("r+b") as file:
            os.fsync(file.fileno())
