"""A method or a kind of axis that the library has never seen works in every operation."""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import interpolate, optimize

import tabulax as tx
from tabulax._core.axis import STATIC, Axis, Capacity, HostAxis
from tabulax._core.exporting import exportable
from tabulax._core.points import PointAxes
from tabulax._kernels.interpolate import KnotDerivatives
from tabulax._kernels.methods import METHODS, Method, Pchip
from tabulax._kernels.stencil import Stencil, surround

pytestmark = pytest.mark.usefixtures("x64")

X = np.array([0.0, 0.7, 1.1, 2.5, 3.0, 4.2])
Y = np.array([1.0, 1.5, 4.0, 4.2, 7.0, 7.5])
QUERIES = np.array([0.1, 0.9, 1.1, 2.0, 2.9, 4.0])


def steffen_inner(own, other, width):
    parabola = (own * width + other) / (1 + width)
    limit = jnp.minimum(jnp.minimum(abs(own), abs(other)), abs(parabola) / 2)
    return (jnp.sign(own) + jnp.sign(other)) * limit


class Steffen(Pchip):
    """The monotone cubic of Steffen (1990), with the secant at a row's ends."""

    name = "steffen"
    derivatives = KnotDerivatives(steffen_inner, lambda own, other, width: own)


class Polynomial(Method):
    """Lagrange's polynomial through all of a row's knots."""

    name = "polynomial"
    reach = 100
    is_local = False
    is_linear_in_values = True

    def locate(self, row, query, options, precision, wide):
        segment = surround(row, query, precision, log=False, outside=options.outside)
        x, positions = jax.tree.leaves(query)[0], jnp.arange(row.width, dtype=jnp.int32)
        knots, real = row.knot(positions, x.dtype), positions < row.length
        others = real[None, :] & (knots[:, None] != knots[None, :])
        gaps = jnp.where(others, knots[:, None] - knots[None, :], 1)
        weights = jnp.where(others, (x - knots)[None, :] / gaps, 1).prod(axis=1)
        weights = jnp.where(real, weights, 0)
        return Stencil(row.clip(positions), segment.defined, segment.outside, weights)

    def interpolate(self, stencil, values, differentiable):
        return jnp.tensordot(stencil.t, jnp.asarray(values), 1)

    def contributes(self, stencil):
        return stencil.t != 0


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class VoronoiAxes(PointAxes):
    """Each query takes the value of the nearest point."""

    log_scale: tuple = field(metadata=STATIC)
    nodes: Any
    neighbours = 1

    @classmethod
    def of(cls, names, options, log, points):
        return cls(names, options, log, jnp.asarray(points))

    points = property(lambda self: self.nodes)
    log = property(lambda self: self.log_scale)

    def capacity(self):
        return Capacity(len(np.unique(self.nodes, axis=0)))

    def padded(self, capacity):
        nodes = np.asarray(self.nodes)[: capacity.knots]
        nodes = np.pad(nodes, [(0, capacity.knots - len(nodes)), (0, 0)], "edge")
        return self.of(self.names, self.options, self.log, nodes)

    def prepare(self, queries):
        return tuple(jnp.broadcast_arrays(*queries))

    def locate(self, parent, query, wide):
        distances = ((self.nodes - jnp.stack(query)[None]) ** 2).sum(axis=1)
        known = jnp.isfinite(distances[0])
        return Stencil([distances.argmin().astype(jnp.int32)], known, jnp.zeros_like(known))

    def combine(self, stencil, values, differentiable):
        return values[0]

    def weights(self, stencil):
        return jnp.ones(1)

    def contributes(self, stencil):
        return [stencil.defined]


class Voronoi(Method):
    name = "voronoi"
    point_axes = VoronoiAxes
    selects = is_linear_in_values = True


@exportable
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Opaque:
    """An axis of no class that the library knows, with nothing but its protocol's members."""

    hidden: Any

    @classmethod
    def of(cls, *arguments):
        return cls(VoronoiAxes.of(*arguments))

    def __getattr__(self, name):
        if name.startswith("_") or name not in dir(Axis):
            raise AttributeError(name)
        return getattr(self.hidden, name)

    def with_options(self, options):
        return Opaque(self.hidden.with_options(options))

    def renamed(self, names):
        return Opaque(self.hidden.renamed(names))

    def unpack(self, slots, numbered):
        host, slots = self.hidden.unpack(slots, numbered)
        return OpaqueHost(host), slots


@dataclass(frozen=True)
class OpaqueHost:
    hidden: Any

    def __getattr__(self, name):
        if name.startswith("_") or name not in dir(HostAxis):
            raise AttributeError(name)
        return getattr(self.hidden, name)

    def simplified(self):
        return self

    def pack(self, *arguments):
        axis, slots = self.hidden.pack(*arguments)
        return Opaque(axis), slots


class OpaqueVoronoi(Voronoi):
    name = "opaque"
    point_axes = Opaque


NEW = {name: METHODS.pop(name) for name in ("steffen", "polynomial", "voronoi", "opaque")}


@pytest.fixture(autouse=True)
def _known_here_alone(monkeypatch):
    for name, method in NEW.items():
        monkeypatch.setitem(METHODS, name, method)


def reloaded(table, folder):
    tx.save(table, folder / "table.h5")
    return tx.load(folder / "table.h5")


def test_a_new_local_method(tmp_path):
    widths = np.diff(X)
    secants = np.diff(Y) / widths
    parabola = (secants[:-1] * widths[1:] + secants[1:] * widths[:-1]) / (widths[:-1] + widths[1:])
    inner = 2 * np.minimum.reduce([secants[:-1], secants[1:], parabola / 2])
    expected = interpolate.CubicHermiteSpline(X, Y, [secants[0], *inner, secants[-1]])
    rows = {0: {"x": X, "y": Y}, 1: {"x": X[:3], "y": Y[:3]}}
    table = reloaded(tx.from_rows(rows, ["m", "x"], "y", method={"x": "steffen"}), tmp_path)
    row = table.at(m=0)

    np.testing.assert_allclose(row(QUERIES), expected(QUERIES), rtol=1e-13)
    np.testing.assert_allclose(jax.grad(row)(2.0), expected(2.0, 1), rtol=1e-12)
    np.testing.assert_allclose(row.integrate([0.3, 3.3]), expected.integrate(0.3, 3.3), rtol=1e-13)
    np.testing.assert_allclose(row.invert(5.0), expected.solve(5.0, extrapolate=False), rtol=1e-12)
    np.testing.assert_allclose(table.select(x=(1.2, 2.4))(m=0, x=2.0), expected(2.0), rtol=1e-13)
    assert "steffen" in repr(table)


def test_a_new_method_that_reads_the_whole_row(tmp_path):
    """It is not taken for a spline, which is the library's own such method."""
    expected = interpolate.BarycentricInterpolator(X, Y)
    grid = tx.from_grid({"x": X, "e": [0, 1]}, np.outer(Y, [1, 3]), method={"x": "polynomial"})
    table = reloaded(tx.pad(grid), tmp_path)

    np.testing.assert_allclose(table(x=QUERIES, e=0.5), 2 * expected(QUERIES), rtol=1e-12)
    found = jax.grad(lambda x: table(x=x, e=0.0))(2.0)
    np.testing.assert_allclose(found, expected.derivative(2.0), rtol=1e-11)
    np.testing.assert_allclose(table.at(x=2.0).integrate([0, 1]), 2 * expected(2.0), rtol=1e-12)
    root = optimize.brentq(lambda e: (1 + 2 * e) * expected(2.0) - 9, 0, 1, xtol=1e-14)
    np.testing.assert_allclose(table.at(x=2.0).invert(9.0), root, rtol=1e-11)
    assert "the table is defined" in table.explain(x=2.0, e=0.5)


@pytest.mark.parametrize("method", ["voronoi", "opaque"])
def test_a_new_kind_of_axis(tmp_path, method):
    rng = np.random.default_rng(0)
    (a, b, heights), (qa, qb) = rng.random((3, 9)), rng.random((2, 6))
    expected = interpolate.NearestNDInterpolator((a, b), heights)(qa, qb)
    points = {"a": a, "b": b, "x": tx.Ragged.from_list([X] * 9)}
    values = tx.Ragged.from_list(np.outer(heights, Y))
    table = reloaded(tx.from_points(points, values, method=method), tmp_path)
    along = np.interp(QUERIES, X, Y)

    np.testing.assert_allclose(table(a=qa, b=qb, x=QUERIES), expected * along, rtol=1e-13)
    rows = table.at(a=qa, b=qb)
    np.testing.assert_allclose(rows.integrate([0, 5])[:, 0], expected * np.trapezoid(Y, X))
    np.testing.assert_allclose(rows.invert(expected * along), QUERIES, rtol=1e-12)
    grid = table.resample(a=qa[:1], b=qb[:1])
    np.testing.assert_allclose(grid.values[0, 0], expected[0] * Y, rtol=1e-13)

    def first(member):
        return member(a=qa[0], b=qb[0], x=QUERIES[0])

    again = tx.from_xarray(table.to_xarray())
    batch = tx.stack([again, table.map(lambda values: 2 * values)])
    np.testing.assert_allclose(jax.vmap(first)(batch), expected[0] * along[0] * np.array([1, 2]))
    exported = jax.export.deserialize(jax.export.export(jax.jit(first))(table).serialize())
    np.testing.assert_allclose(exported.call(table), first(table))
    assert "9 scattered points" in repr(table)


@pytest.mark.parametrize("names", ["a", "ab"])
def test_operations_ask_of_an_axis_only_what_its_protocol_lists(tmp_path, names):
    points = {name: np.array([0.0, 1.0, 3.0]) for name in names}
    at = dict.fromkeys(names, 1.2)  # nearest to the second point
    rows = {"x": tx.Ragged.from_list([X[::5], X, X[[0, 2, 5]]])}
    values = tx.Ragged.from_list([Y[:2], 2 * Y, Y[:3]])
    table = tx.from_points(points | rows, values, method="opaque")
    expected = 2 * np.interp(2.0, X, Y)

    tx.save(table, tmp_path / "table.h5")
    for same in (
        tx.pad(table),
        table.select(x=(1.5, 2.2)),
        table.with_options(outside="clamp"),
        table.align("x", by="index"),
        tx.unstack(tx.stack([table, table.select(x=(0, 1))]))[0],
        tx.from_xarray(table.to_xarray()),
        tx.load(tmp_path / "table.h5", select={"x": (1.5, 2.2)}),
        tx.load(tmp_path / "table.h5", mmap=True),
    ):
        np.testing.assert_allclose(same(**at, x=2.0), expected, rtol=1e-13)
    np.testing.assert_allclose(table.rename(x="y")(**at, y=2.0), expected, rtol=1e-13)
    np.testing.assert_allclose(table.at(**at).bounds("x"), [X[0], X[-1]])
    np.testing.assert_allclose(table.at(**at).from_unit({"x": 0.5})[0]["x"], X[-1] / 2)
    left_out = 2 * (np.interp(X[3], X[[2, 4]], Y[[2, 4]]) - Y[3])
    np.testing.assert_allclose(table.cross_validate("x")(**at, x=X[3]), left_out, rtol=1e-12)
    assert "outside the row at a=1" in table.explain(**at, x=9.0)
    assert "3 scattered points" in repr(table)
    assert len(table.plot(ax=Figure().subplots()).lines) == 3
    drawn = table.plot(kind="coverage", ax=Figure().subplots()).collections[0]
    assert set(drawn.get_offsets()[:, 0]) == {0, 1, 3}
    alone = tx.from_points(points, [5.0, 6.0, 7.0], method="opaque")
    drawn = alone.plot(ax=Figure().subplots()).collections[0]
    assert drawn.get_array().tolist() == [5, 6, 7]
    for refused in (lambda: table.select(a=(0, 1)), table.fill_holes, lambda: alone.invert(6.0)):
        with pytest.raises(tx.TableError):
            refused()
