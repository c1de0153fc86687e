"""Our own files, as docs/schema.md lays them out.

`describe` turns an object into a manifest and named arrays, and `restore` turns them back. The
three `*_format` modules only put those on disk and find them again.
"""

from tabulax._io.store.api import is_ours, load, save

__all__ = ["is_ours", "load", "save"]
