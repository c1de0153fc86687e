"""Everything in a file as plain columns, with the rows that the file itself marks out."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from tabulax._base.errors import TableError
from tabulax._base.progress import progress
from tabulax._io.formats.arrays import blank
from tabulax._io.guards import MASKING, Ambiguous, TooBig, error_context
from tabulax._io.markers import is_about, is_plain, kind_of, may_count
from tabulax._io.names import short_names
from tabulax._io.read import cf, rows
from tabulax._io.read.candidates import markers
from tabulax._io.read.candidates.flat import flat_rows
from tabulax._io.read.candidates.padded import (
    check_counts,
    count_of,
    counted_dimension,
    filled_lengths,
    lies_across,
)
from tabulax._io.read.index_table import index_order
from tabulax._io.read.join import as_one_row, stack
from tabulax._io.read.request import Request
from tabulax._io.read.resolve import in_first_unit, keyword
from tabulax._io.tree import Columns, Field, Node, plain_attrs

PART_NAME = "part"


def all_columns(root: Node, request: Request) -> Columns:
    """The columns of every part. Parts that are alike are joined, one row or more each."""
    families: dict[tuple | Node, list[Node]] = defaultdict(list)
    for node in root.walk():
        if node.fields:
            lengths = {field.shape[0] for field in node.fields.values() if field.shape}
            names = tuple(sorted((n.casefold(), not f.shape) for n, f in node.fields.items()))
            families[names if len(lengths) == 1 else node].append(node)
    if not families:
        raise TableError("there is no table or array in it")
    found: list[tuple[str, Columns]] = []
    singles = [nodes[0] for nodes in families.values() if len(nodes) == 1]
    for nodes in [nodes for nodes in families.values() if len(nodes) > 1]:
        index = [node for node in singles if _is_index(node, nodes, request)][:1]
        singles = [node for node in singles if node not in index]
        found.append((nodes[0].path, _joined(nodes, index, request)))
    found = [(node.path, node_columns(node, request)) for node in singles] + found
    columns = _merged(found)
    only = [node for nodes in families.values() for node in nodes]
    for node in [root, *(only if len(only) == 1 else [])]:
        columns.attrs |= plain_attrs(node.attrs)
    return columns


def node_columns(node: Node, request: Request) -> Columns:
    fields = dict(node.fields)
    for field in node.fields.values():
        for name, axis in field.coords.items():
            # An axis that has no knots is an error only to those who ask for it.
            with suppress(TableError):
                fields.setdefault(name, axis.derive(load=Field.holding(axis.read()).load))
    fill = request.sentinels(padded=any(len(field.shape) > 1 for field in fields.values()))
    if request.rows is not False:
        fields = _with_cf_rows(fields) or _with_flat_rows(fields, request)
        fields = _with_padded_rows(fields, node.attrs, request)
    columns = Columns()
    for name, field in fields.items():
        columns.add(name, blank(field.read(), fill, request.limit), field.unit)
    return columns


def _with_cf_rows(fields: dict[str, Field]) -> dict[str, Field] | None:
    nestings = cf.nestings_of(fields)
    leaves = nestings.keys() - {nesting.parent for nesting in nestings.values()}
    for leaf in sorted(leaves):
        fields = {name: cf.as_rows_of(leaf, field, nestings) for name, field in fields.items()}
    return fields if nestings else None


def _with_flat_rows(fields: dict[str, Field], request: Request) -> dict[str, Field]:
    """Divide the arrays that a marker fits. One that fits none, though it should, is damaged."""
    chosen = isinstance(request.rows, str)
    marks = {n: f for n, f in markers(fields, request.rows).items() if chosen or kind_of(n)}
    arrays = {n: f for n, f in fields.items() if n not in marks and f.shape and not f.ragged}
    found, faults = {}, []
    for name, field in arrays.items() if marks else ():
        per_row = [n for n, mark in marks.items() if mark.shape[0] - field.shape[0] in (0, 1)]
        # Counts beside vectors are those of padded rows.
        own = {n: f for n, f in marks.items() if n not in per_row or field.is_vector}
        try:
            if rows_found := flat_rows(name, field, own, None, chosen, request.row_kind):
                found[name] = rows_found
        except TooBig:
            raise
        except TableError as fault:
            if not per_row and not isinstance(fault, Ambiguous):
                faults.append(fault)
    if faults and not found and all(field.is_vector for field in arrays.values()):
        raise faults[0]
    divided = dict(fields)
    for name, field in arrays.items():
        # What one column's knots bear out holds for the others of its size.
        alike = (own for other, own in found.items() if arrays[other].shape[0] == field.shape[0])
        own_rows = found.get(name) or next(alike, None)
        if own_rows is None:
            continue
        one_a_row = field.shape[0] == len(own_rows.offsets) - 1
        named_after = [other for other in arrays if is_about(own_rows.marker, other)]
        if not (one_a_row and (not field.is_vector or (named_after and name not in named_after))):
            divided[name] = rows.split(field, own_rows.offsets, own_rows.order)
    return divided


def _with_padded_rows(
    fields: dict[str, Field], attrs: Mapping, request: Request
) -> dict[str, Field]:
    """Cut arrays of one shape to a count, or to where they all end unless that is a grid's hole."""
    chosen = isinstance(request.rows, str)
    marks = markers(fields, request.rows)
    marks = {n: f for n, f in marks.items() if chosen or kind_of(n) or may_count(n)}
    declared = [n for n in marks if chosen or (kind_of(n) == "counts" and is_plain(n))]
    for name in declared:
        fields = _with_rows_along_other_dims(fields, marks[name], name)
    groups: dict[tuple, dict[str, Field]] = defaultdict(dict)
    for name, field in fields.items():
        if len(field.shape) > 1 and field.numeric:
            groups[field.shape[:2], field.dim(1)][name] = rows.remembering(field)
    fields = dict(fields)
    for ((_, width), _), arrays in groups.items():
        counted: dict[str, str | None] = {}
        for name, field in arrays.items():
            with suppress(Ambiguous):
                # Vectors of another width, such as a row's parameters, are not what it counts.
                fitting = {
                    marker: mark
                    for marker, mark in marks.items()
                    if mark.dim(0) is None or mark.dim(0) != field.dim(1)
                    if width == max(key[0][1] for key in groups)
                    or rows.as_marks(mark.read()).max(initial=0) <= width
                }
                counted[name] = count_of(name, field, fitting, chosen)
        shared = next(filter(None, counted.values()), None)
        if shared and len(counted) < len(arrays) and shared not in declared:
            continue  # some run on beyond what may be no count, and whole arrays lose nothing
        lengths = None if shared else _filled_lengths(arrays, fields, attrs, request)
        for name, field in arrays.items():
            if marker := counted.get(name) or shared:
                lengths = check_counts(marks[marker].read(), marker, name, width)
            if lengths is not None and (shared or len(field.shape) == 2):
                request.limit.spend(field.read().nbytes, f"the rows of {name!r}")
                fields[name] = rows.unpadded(field, lambda _, own=lengths: own, name)  # type: ignore[misc]
            else:
                fields[name] = field
    return fields


def _with_rows_along_other_dims(
    fields: dict[str, Field], mark: Field, marker: str
) -> dict[str, Field]:
    """Cut rows that run down an array's columns or lie on a grid, if some knots bear out `mark`."""
    if any(len(field.shape) == 2 and lies_across(mark, field, 1) for field in fields.values()):
        return fields
    found = ((field.shape, counted_dimension(field, mark)) for field in fields.values())
    shape, along = next((own for own in found if own[1] is not None), ((), None))
    if along is None:
        return fields
    dims = (*(dim for dim in range(len(shape)) if dim != along), along)
    lengths, cut = rows.whole_numbers(mark.read().ravel(), marker), dict(fields)
    for name, field in fields.items():
        if field.shape == shape and lies_across(mark, field, along):
            records = rows.as_records(field, dims, (*mark.shape, shape[along]))
            cut[name] = rows.unpadded(records, lambda _: lengths, name)
    return cut


def _filled_lengths(
    arrays: dict[str, Field], fields: dict[str, Field], attrs: Mapping, request: Request
) -> np.ndarray | None:
    matrices = [field for field in arrays.values() if len(field.shape) == 2 and field.dtype != bool]
    if not matrices:
        return None
    (count, width), dim = matrices[0].shape, matrices[0].dim(1)
    each = [filled_lengths(f.read_for(MASKING), request.fill, f.storage_fill) for f in matrices]
    lengths = np.max(each, axis=0)
    padding = np.arange(width) >= lengths[:, None]
    along = [f for f in fields.values() if f.shape == (width,) and f.dim(0) in (dim, None)]
    gridded = len(along) > (dim is None and count == width)
    features = any(key.lower().replace("_", "") == "featuretype" for key in attrs)
    knots = [
        field
        for field in matrices
        for follows in (np.greater_equal, np.less)
        if (follows(field.read()[:, 1:], field.read()[:, :-1]) | padding[:, 1:]).all()
    ]
    if padding.any():
        return lengths if features or (knots and not gridded) else None
    unused_fill = any(f.storage_fill is not None and f.storage_fill < f.read().min() for f in knots)
    declared = features or (knots and dim is None and (request.fill or unused_fill))
    return lengths if declared and not gridded else None


def _is_index(node: Node, parts: list[Node], request: Request) -> bool:
    """Tell whether a table has a row for each part, in an unambiguous order."""
    if not all(f.is_vector and f.shape == (len(parts),) for f in node.fields.values()):
        return False
    try:
        index_order(node, parts, request.rows is False)
    except Ambiguous:
        return False
    return True


def _joined(nodes: list[Node], index: list[Node], request: Request) -> Columns:
    """Alike parts as rows, beside their names, their attributes that differ, and their index."""
    parts = []
    outer = Columns({PART_NAME: np.array([node.path for node in nodes])})
    for node in progress(nodes, "reading parts"):
        with error_context(node.path):
            parts.append((node.path, as_one_row(node_columns(node, request))))
    for key in sorted(plain_attrs(nodes[0].attrs).keys() - nodes[0].fields.keys()):
        stated = [node.keywords.get(key) or keyword(key, node.attrs) for node in nodes]
        if None not in stated and len(set(stated)) > 1:
            outer.add(key, *in_first_unit(key, stated))
    for node in index:
        table = node_columns(node, request)
        order = index_order(node, nodes, confirmed=True)
        for name, data in table.items():
            own = node.path_of(name) if name in nodes[0].fields else name
            outer.add(own, data[order], table.units.get(name))
    return stack(parts, outer.only(sorted(outer)), request.limit)


def _merged(found: list[tuple[str, Columns]]) -> Columns:
    """One mapping, in which a name gains as much of its path as it needs to be unique."""
    if len(found) == 1:
        return found[0][1]
    _drop_repeated_axes([columns for _, columns in found])
    paths = {(path, name): f"{path}/{name}".lstrip("/") for path, own in found for name in own}
    names = short_names(paths.values())
    merged = Columns()
    for path, columns in found:
        for name, data in columns.items():
            short = max(names[paths[path, name]], name, key=len)
            merged.add(short, data, columns.units.get(name))
    return merged


def _drop_repeated_axes(parts: list[Columns]) -> None:
    """An axis that several parts have in common need only be given once."""
    seen: dict[tuple, np.ndarray] = {}
    for columns in parts:
        for name, data in list(columns.items()):
            if isinstance(data, np.ndarray) and data.ndim == 1:
                first = seen.setdefault((name, columns.units.get(name)), data)
                if first is not data and np.array_equal(first, data):
                    del columns[name]
