"""What a store held when it was first asked, so that opening a set asks nothing twice."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import PurePosixPath

from tonearm._parallel import ordered_map
from tonearm._storage.store import REQUESTS_AT_ONCE, FileInfo, Store


class Catalogue:
    def __init__(self, store: Store) -> None:
        self.store = store
        # Short stretches, by key, start and stop.
        self.agreed: dict[tuple[str, int, int], bytes] = {}
        self._files: dict[str, FileInfo | None] = {}
        self._folders: dict[str, dict[str, FileInfo | None]] = {}

    def info(self, key: str) -> FileInfo | None:
        """None unless it is a file."""
        if key not in self._files:
            path = PurePosixPath(key)
            siblings = None if self.store.is_web else self._folders.get(str(path.parent))
            try:
                self._files[key] = (
                    self.store.info(key) if siblings is None else siblings.get(path.name)
                )
            except FileNotFoundError:
                self._files[key] = None
        return self._files[key]

    def learn(self, keys: Iterable[str]) -> None:
        """Asks about many at once. A failure is met again when that one is needed."""
        if self.store.is_web:
            with suppress(OSError):
                list(ordered_map(self.info, keys, REQUESTS_AT_ONCE, "tonearm-ask", wait=False))

    def names(self, key: str) -> list[str]:
        """Those of folders end in a slash."""
        if key not in self._folders:
            try:
                self._folders[key] = self.store.listing(key)
            except FileNotFoundError:
                self._folders[key] = {}
            except PermissionError:
                # Web servers refuse to list folders whose files they serve.
                if not self.store.is_web:
                    raise
                self._folders[key] = {}
        return sorted(self._folders[key])

    def forget(self) -> None:
        self.agreed, self._files, self._folders = {}, {}, {}
