"""Tables on scattered points."""

import jax
import numpy as np
import pytest
from astropy.io import fits
from helpers import close
from scipy.interpolate import LinearNDInterpolator

import tabulax as tx

NAN = np.nan
SQUARE = {"a": [0, 1, 0, 1, 0.4], "b": [0, 0, 1, 1, 0.3]}
PLANE = np.array(SQUARE["a"]) + 2 * np.array(SQUARE["b"])


@pytest.mark.parametrize("names", ["ab", "abc", "abcd"])
def test_scattered_points_match_scipy(x64, names):
    rng = np.random.default_rng(0)
    sizes = np.array([1e5, 1, 1e-4, 3])[: len(names)]
    points, queries = (rng.random((n, len(names))) * sizes for n in (200, 300))
    values = rng.normal(size=(200, 2))
    table = tx.from_points(dict(zip(names, points.T, strict=True)), values)
    expected = LinearNDInterpolator(points, values, rescale=True)(queries)
    close(table(dict(zip(names, queries.T, strict=True))), expected, atol=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("outside", "beyond"), [("nan", NAN), ("clamp", 2), ("extrapolate", 3), (-1, -1)]
)
def test_outside_the_hull(outside, beyond):
    table = tx.from_points(SQUARE, PLANE, outside=outside)
    close(table(a=[0.5, 2, NAN], b=0.5), [1.5, beyond, NAN])
    assert table.axes == ("a", "b") and table.bounds("a") == (0, 1)


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["offsets", "padded"])
def test_each_point_may_hold_its_own_curve(layout):
    xs = [np.linspace(0, 1, n) for n in range(2, 7)]
    curves = tx.Ragged.from_list([x + offset for x, offset in zip(xs, PLANE, strict=True)])
    table = tx.from_points(SQUARE | {"x": tx.Ragged.from_list(xs)}, curves, layout=layout)
    point = {"a": 0.7, "b": 0.2, "x": 0.3}
    value, gradient = jax.jit(jax.value_and_grad(lambda p, t: t(p)))(point, table)
    close([value, *gradient.values()], [1.4, 1, 2, 1])
    row = table.at(a=0.7, b=0.2)
    close(row.integrate([0, 1]), [1.6])
    close(row.invert(1.4), 0.3)


@pytest.mark.slow
def test_padding_stacking_and_resampling():
    corner = {name: knots[:3] for name, knots in SQUARE.items()}
    tables = [tx.from_points(SQUARE, PLANE), tx.from_points(corner, 2 * PLANE[:3])]
    batch = tx.stack([tx.pad(tables[0]), tables[1]])
    close(jax.vmap(lambda t: t(a=np.array([0.2, 0.9]), b=0.5))(batch), [[1.2, 1.9], [2.4, NAN]])
    close(tx.unstack(batch)[1].values, 2 * PLANE[:3])
    close(tables[1].resample(a=2, b=2).values, [[0, 4], [2, NAN]])


@pytest.mark.slow
def test_the_claret_lattice_returns_each_of_its_nodes(shared):
    nodes = fits.getdata(shared / "data/grids/claret2017_table25.fits")
    nodes = nodes[nodes["xi"] == 2]
    points = {name: nodes[name] for name in ("Teff", "logg", "Z")}
    np.testing.assert_array_equal(tx.from_points(points, nodes["aLSM"])(points), nodes["aLSM"])


def test_duplicates_and_bad_points():
    again = {name: [*knots, knots[1]] for name, knots in SQUARE.items()}
    close(tx.from_points(again, [*PLANE, PLANE[1]]).values, PLANE)
    for points, values, options, message in [
        (again, [*PLANE, 7], {}, "conflicting duplicates"),
        ({"a": [0, 1, 2], "b": [0, 2, 4]}, [1, 2, 3], {}, "one plane"),
        ({"a": [0, 1, 2]}, [1, 2, 3], {}, "2 to 4 axes"),
        (SQUARE, PLANE, {"method": "pchip"}, "methods 'linear', 'rbf'"),
        (SQUARE, PLANE[:3], {}, "unequal lengths"),
    ]:
        with pytest.raises(tx.TableError, match=message):
            tx.from_points(points, values, **options)
