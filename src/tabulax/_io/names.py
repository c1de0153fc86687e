"""Finding what a user named among what a file holds."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tabulax._base.errors import TableError, listing
from tabulax._io.tree import Field, Node, plain_attrs


class Entry(NamedTuple):
    node: Node
    name: str

    @property
    def field(self) -> Field:
        return self.node.fields[self.name]

    @property
    def path(self) -> str:
        return self.node.path_of(self.name)


def match(name: str, known: Iterable[str]) -> str | None:
    """The known name that is spelled so, or else the only one that differs in letter case."""
    close = _in_any_case(name, known)
    if name in close:
        return name
    if len(close) > 1:
        raise TableError(f"{name!r} could be any of {listing(close)}: match its letter case")
    return close[0] if close else None


def counterpart(name: str, home: Collection[str], others: Collection[str]) -> str:
    """What `others` call a name from `home`: any letter case will do, if both have one such."""
    if name in others:
        return name
    ours, theirs = _in_any_case(name, home), _in_any_case(name, others)
    return theirs[0] if len(ours) == len(theirs) == 1 else ""


def _in_any_case(name: str, known: Iterable[str]) -> list[str]:
    return [other for other in known if str(other).casefold() == name.casefold()]


def respelled(given: Mapping[Any, Any], known: Collection[str]) -> dict[Any, Any]:
    """A mapping whose keys are in the letter case of the known names, where they are among them."""
    spelled = {match(str(name), known) or name: value for name, value in given.items()}
    if len(spelled) < len(given):
        raise TableError(f"{listing(given)} name one column twice")
    return spelled


def absent(name: str, known: Iterable[str], lead: str = "there is no column") -> TableError:
    return TableError(f"{lead} {name!r}; those present are {listing(dict.fromkeys(known))}")


def attached(name: str, field: Field) -> Field | None:
    """The axis of this name that is attached to an array."""
    if not field.coords:
        return None
    if key := match(name, field.coords):
        return field.coords[key]
    keys = [key for key, axis in field.coords.items() if _in_any_case(name, set(axis.aliases))]
    if len(keys) > 1:
        raise TableError(f"{name!r} could be any of {listing(keys)}: ask for one of those")
    return field.coords[keys[0]] if keys else None


def scalar_attr(name: str, attrs: Mapping[str, Any]) -> Any:
    """An attribute that can be a coordinate: one number or one string. None if there is none."""
    key = match(name, attrs)
    value = None if key is None else plain_attrs({name: attrs[key]}).get(name)
    if type(value) in (float, int, str):
        return value
    return np.ravel(value)[0].item() if value is not None and np.size(value) == 1 else None


def list_attr(name: str, attrs: Mapping[str, Any]) -> np.ndarray | None:
    """An attribute that can be an axis: a list of numbers. None if there is none."""
    key = match(name, attrs)
    value = None if key is None else plain_attrs({name: attrs[key]}, max_size=2**31).get(name)
    if not isinstance(value, list) or np.ndim(value) != 1 or len(value) < 2:
        return None
    return np.asarray(attrs[key or ""])


def short_names(paths: Iterable[str]) -> dict[str, str]:
    """For each path, the shortest ending that tells it from the others."""
    endings = {path: _endings(path) for path in paths}
    uses = Counter(ending for group in endings.values() for ending in group)
    return {
        path: next((ending for ending in reversed(group) if uses[ending] == 1), path)
        for path, group in endings.items()
    }


class NameIndex:
    """Every field of a file, by each ending of its path."""

    def __init__(self, root: Node) -> None:
        self.entries = [Entry(node, name) for node in root.walk() for name in node.fields]
        self.parents = {child: node for node in root.walk() for child in node.children}
        self._found: dict[str, dict[Node, Entry]] = {}

    def find(self, name: str) -> dict[Node, Entry]:
        """Give the field of this name in each node that has one, in the file's order."""
        if name not in self._found:
            self._found[name] = self._search(name)
        return self._found[name]

    def _search(self, name: str) -> dict[Node, Entry]:
        ending = name if name.startswith("/") else "/" + name
        folded = ending.casefold()
        ranks: dict[Node, dict[str, tuple[bool, bool]]] = defaultdict(dict)
        for entry in self.entries:
            for own in (*entry.field.aliases, entry.name):
                if not own or not folded.endswith(own.casefold()):
                    continue
                path = "/" + entry.node.path_of(own)
                whole = ending != name or len(path) == len(name)  # from the root, if it says so
                if whole and path.casefold().endswith(folded):
                    # The same letter case counts most, and then a name above an alias.
                    rank = path.endswith(ending), own == entry.name
                    ranks[entry.node][entry.name] = max(
                        rank, ranks[entry.node].get(entry.name, rank)
                    )
        found = {}
        for node, own_ranks in ranks.items():
            best = max(own_ranks.values())
            names = [own for own, rank in own_ranks.items() if rank == best]
            if len(names) > 1:
                how = "ask for one of those" if best[0] else "match its letter case"
                raise TableError(f"{name!r} could be any of {listing(names)}: {how}")
            found[node] = Entry(node, names[0])
        return found

    def lineage(self, node: Node) -> list[Node]:
        """A node and its ancestors, nearest first."""
        return [node, *self.lineage(self.parents[node])] if node in self.parents else [node]

    def absent(self, name: str) -> TableError:
        known = [entry.name for entry in self.entries]
        known += [axis for entry in self.entries for axis in entry.field.coords]
        return absent(name, known)


def _endings(path: str) -> list[str]:
    """Give the endings of a path, longest first."""
    names = path.split("/")
    return ["/".join(names[start:]) for start in range(len(names))]
