"""Aligned tables, against closed forms and a NumPy blend of the rows."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import close, uneven
from hypothesis import given
from hypothesis import strategies as st
from jax.test_util import check_grads

import tabulax as tx
from tabulax._base import data

NAN = np.nan
TWO = {1: {"age": [0, 4], "L": [8, 0]}, 2: {"age": [0, 2], "L": [9, 2]}}


def two(**options):
    return tx.from_rows(TWO, ["mass", "age"], "L", **options)


def white_dwarfs():
    path = data.path("wd_bedard20/tracks.fits")
    return tx.read(path, ["mass", "age"], ["Teff", "L"], scale={"Teff": "log", "L": "log"})


@pytest.mark.parametrize("options", [{}, {"layout": "padded"}, {"missing": "hole"}], ids=str)
def test_two_rows(dtype, options):
    rows = {1: {"age": [0, 2, 4], "L": [8, 4, 0]}, 2: TWO[2]}
    table = tx.from_rows(rows, ["mass", "age"], "L", **options)
    smooth = table.align("age", by="age")
    close(smooth(mass=1.5, age=np.array([1, 2.5, 3, 3.1, -0.1, NAN])), [5.75, 2, 1, NAN, NAN, NAN])
    close(smooth.at(mass=1.5).bounds("age"), [0, 3])
    close(table.align("age", by="age", ends="nan").at(mass=1.5).bounds("age"), [0, 2])
    close(table.align("age", by="age", normalize=True)(mass=1.5, age=1.5), 4.75)


def test_bounds_move_smoothly_even_on_a_row():
    smooth = two().align("age", by="age")
    upper = jax.vmap(jax.value_and_grad(lambda mass: smooth.at(mass=mass).bounds("age")[1]))
    close(upper(jnp.array([1, 1.5, 2])), [[4, 3, 2], [-2, -2, -2]])
    close([smooth.bounds("age"), smooth.bounds("mass")], [[0, 4], [1, 2]])
    assert np.isnan(smooth.at(mass=3).bounds("age")).all()


@pytest.mark.slow
def test_outside():
    smooth, age = two().align("age", by="index"), np.array([-1, 1.5, 7, np.inf, NAN])
    close(smooth.with_options(outside="clamp")(mass=1.5, age=age), [8.5, 4.75, 1, 1, NAN])
    close(smooth.with_options(outside=-3)(mass=1.5, age=age), [-3, 4.75, -3, -3, NAN])
    close(smooth.with_options(outside={"mass": 7})(mass=3, age=1), 7)
    assert smooth.contains(mass=1.5, age=age).tolist() == [False, True, False, False, False]
    gradient = jax.vmap(jax.grad(lambda m, a: jnp.nan_to_num(smooth(mass=m, age=a))), (None, 0))
    close(gradient(1.5, age)[np.array([0, 2, 3, 4])], np.zeros(4))


def random_rows(rng, log):
    rows = {}
    for key, count in zip([(0, 0), (0, 1), (1, 0), (1, 1)], [30, 19, 7, 24], strict=True):
        x, by = (uneven(rng, count, rng.uniform(1, 2), rng.uniform(5, 9)) for _ in range(2))
        rows[key] = {"x": x, "by": by[::-1], "y": rng.normal(size=count)}
    table = tx.from_rows(rows, ["a", "b", "x"], scale={"x": "log"} if log else None)
    return rows, table


def blended(rows, weights, log, ends):
    keys = np.unique(np.concatenate([-row["by"] for row in rows.values()]))
    if ends == "nan":
        firsts, lasts = zip(*(-row["by"][[0, -1]] for row in rows.values()), strict=True)
        keys = keys[(keys >= max(firsts)) & (keys <= min(lasts))]
    pairs = list(zip(weights, rows.values(), strict=True))
    x = sum(w * np.interp(keys, -r["by"], np.log(r["x"]) if log else r["x"]) for w, r in pairs)
    return x, sum(w * np.interp(keys, -r["by"], r["y"]) for w, r in pairs)


@pytest.mark.slow
@pytest.mark.parametrize(("log", "ends"), [(False, "clamp"), (True, "nan")])
@given(seed=st.integers(0, 2**32 - 1))
def test_against_numpy(x64, log, ends, seed):
    rng = np.random.default_rng(seed)
    rows, table = random_rows(rng, log)
    smooth, (a, b) = table.align("x", by="by", ends=ends), rng.random(2)
    x, y = blended(rows, np.outer([1 - a, a], [1 - b, b]).ravel(), log, ends)
    query = rng.uniform(0.5, 9.5, 50)
    expected = np.interp(np.log(query) if log else query, x, y, NAN, NAN)
    np.testing.assert_allclose(smooth(a=a, b=b, x=query)["y"], expected, atol=1e-10)
    x = np.exp(x) if log else x
    row = smooth.at(a=a, b=b)
    np.testing.assert_allclose(row.bounds("x"), x[[0, -1]], rtol=1e-12)
    np.testing.assert_allclose(row(x=jnp.stack(row.bounds("x")))["y"], y[[0, -1]], atol=1e-10)
    found = row.invert("by", row(x=query)["by"])
    np.testing.assert_allclose(found, np.where(np.isnan(expected), NAN, query), rtol=1e-9)


@pytest.mark.slow
def test_the_nodes_of_a_blended_row(x64):
    rows, table = random_rows(np.random.default_rng(0), False)
    x, y = blended(rows, [0.7, 0, 0.3, 0], False, "clamp")
    row = table.align("x", by="by").at(a=0.3, b=0)
    assert len(row.knots("x")) == 37
    np.testing.assert_allclose(np.interp(x, row.knots("x"), row.values["y"]), y, atol=1e-10)
    np.testing.assert_allclose(row.resample(x=x[-3:])["y"].values[-1], y[-1], atol=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["linear", "pchip", "cubic"])
def test_own_rows_do_not_change_even_through_ties_and_jumps(dtype, method):
    rows = {
        0: {"x": [0, 1, 2, 3, 3, 5], "by": [0, 0, 0, 1, 2, 2], "y": [1, 4, 2, 7, 3, 5]},
        1: {"x": [1, 2, 4, 9], "by": [0, 1, 1, 3], "y": [0, 1, 5, 2]},
        3: {"x": [1, 7], "by": [-1, 4], "y": [0, 1]},
    }
    table = tx.from_rows(rows, ["m", "x"], method=method)
    m, x = np.array([0, 1, 3.0])[:, None], np.linspace(-0.5, 9.5, 41)
    close(table.align("x", by="by")(m=m, x=x)["y"], table(m=m, x=x)["y"])


@pytest.mark.slow
@pytest.mark.parametrize("method", ["linear", "pchip"])
def test_derivatives_to_second_order(x64, method):
    rng = np.random.default_rng(3)
    rows = {
        m: {"x": uneven(rng, 6, 1, 5 + m), "by": uneven(rng, 6, 0, 1 + m), "y": rng.normal(size=6)}
        for m in range(4)
    }
    smooth = tx.from_rows(rows, ["m", "x"], method=method, scale={"x": "log"}).align("x", "by")["y"]
    function = jax.jit(lambda m, x, y: smooth.with_values(y)(m=m, x=x))
    check_grads(function, (1.4, 3.3, smooth.values), order=2, modes=["rev"], eps=1e-6)


def test_a_column_becomes_the_axis(dtype):
    rows = {
        1: {"eep": [1, 2, 3], "mass": [8, 4, 2], "G": [0, 1, 2]},
        2: {"eep": [1, 2, 3], "mass": [2, 1, 0.5], "G": [4, 5, 8]},
    }
    table = tx.from_rows(rows, ["age", "eep"], scale={"mass": "log"}, units={"mass": "kg"})
    smooth = table.align("mass", by="eep")
    assert (smooth.axes, smooth.columns, smooth.units) == (
        ("age", "mass"),
        ("eep", "G"),
        {"mass": "kg"},
    )
    found = smooth(age=1.5, mass=np.array([1, 2, 8**0.5, 4]))
    close([found["eep"], found["G"]], [[3, 2, 1.5, 1], [5, 3, 2.5, 2]])
    assert "log scale, aligned by eep" in repr(smooth)
    assert "aligned by stage" in repr(smooth.rename(eep="stage"))


def test_path_length():
    rows = {
        0: {"t": [0, 1, 2], "u": [0, 3, 3], "v": [0, 4, -11]},  # a quarter of the way, at t=1
        1: {"t": [0, 8], "u": [0, 4], "v": [0, 0]},
    }
    found = tx.from_rows(rows, ["m", "t"]).align("t", by=["u", "v"])(m=0.5, t=1.5)
    close([found["u"], found["v"]], [2, 2])


def test_holes_stay_holes():
    values = np.array([[NAN, 1, 2, NAN, 4, 5], [0, 1, 2, 3, 4, NAN]])
    smooth = tx.from_grid({"m": [0, 1], "x": np.arange(6.0)}, values).align("x", by="values")
    close(smooth(m=0.5, x=np.array([0.5, 1.5, 2.5, 3.5, 4.5])), [0.5, 1.5, NAN, NAN, 4.5])


@pytest.mark.slow
def test_selections_keep_their_results(x64):
    smooth = white_dwarfs().align("age", by="Teff")
    part = smooth.select(mass=(0.7, 1.2), age=(1e8, 1e9))
    assert part["L"].values.size < smooth["L"].values.size / 3
    point = {"mass": np.linspace(0.7, 1.2, 31)[:, None], "age": np.geomspace(1e8, 1e9, 20)}
    np.testing.assert_allclose(part(point)["L"], smooth(point)["L"], rtol=1e-12)


def test_a_selection_between_scattered_rows(x64):
    index = np.arange(12.0)
    points = {
        "a": [0, 1, 0],
        "b": [0, 0, 1],
        "x": tx.Ragged.from_list([index, 2 * index, index + 5]),
    }
    table = tx.from_points(points, tx.Ragged.from_list([index**2] * 3)).align("x", by="index")
    cut, x = table.select(x=(7, 9)), np.linspace(7, 9, 5)
    knots = 0.5 * index + 0.2 * 2 * index + 0.3 * (index + 5)
    np.testing.assert_allclose(cut(a=0.2, b=0.3, x=x), np.interp(x, knots, index**2))
    assert cut.values.size < table.values.size


@pytest.mark.slow
def test_white_dwarfs(dtype):
    tracks = white_dwarfs()
    found = tracks.align("age", by="Teff")(mass=1.125, age=np.array([1e9, 8e9]))["Teff"]
    np.testing.assert_allclose(found, [14739.8, 5305.85], rtol=1e-5)
    linear = tracks.with_options(scale={"Teff": "linear"}).align("age", by="Teff")
    np.testing.assert_allclose(linear(mass=1.125, age=1e9)["Teff"], 14740.9, rtol=1e-4)


@pytest.mark.slow
def test_stacks_and_plots():
    tables = [
        two().align("age", by="index"),
        two().select(age=(0, 1)).map(jnp.negative).align("age", by="index"),
    ]
    close(jax.vmap(lambda t: t(mass=1.5, age=1.5))(tx.stack(tables)), [4.75, -4.75])
    with pytest.raises(tx.TableError, match="cannot be stacked"):
        tx.stack([tables[0], two()])
    (line,) = tables[0].at(mass=1.5).plot().lines
    close(line.get_xydata(), [[0, 8.5], [3, 1]])


ROWS = {
    1: {"x": [0, 1, 2], "up": [0, 1, 2], "turns": [0, 1, 2], "either": [0, 1, 2]},
    2.5: {"x": [0, 1, 3], "up": [0, 1, 2], "turns": [0, 2, 1], "either": [2, 1, 0]},
}


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda t: t.align("x", by="turns"), "'turns' reverses in the row at m=2.5, at x=1"),
        (lambda t: t.align("turns", by="x"), "'turns' reverses in the row at m=2.5"),
        (lambda t: t.align("x", by="either"), "increases in the row at m=1 but decreases"),
        (lambda t: t.align("m", by="x"), "cannot align along 'm'"),
        (lambda t: t.align("x", by="other"), "cannot align by 'other'"),
        (lambda t: t.align("x", by=None), "by must be"),
        (lambda t: t.align("x", by="x", ends="wrap"), "ends='wrap' is unknown"),
        (lambda t: t.at(x=1).align("x", by="x"), "not fixed"),
        (lambda t: jax.jit(lambda t: t.align("x", by="x"))(t), "outside jit"),
        (lambda t: t.align("x", "up").at(m=1).integrate([0, 1]), "aligned axis"),
        (lambda t: t.align("x", "up").integrator(), "aligned axis"),
        (lambda t: t.align("x", "up").fill_holes(), "before align"),
        (lambda t: t.align("x", "up").at(m=2).map(jnp.sin), "before at"),
        (lambda t: t.align("x", "up").at(x=1).invert("up", 1), "along 'x' only"),
        (lambda t: t.align("x", "up").at(x=1).bounds("m"), "contains"),
        (lambda t: t.align("x", "up").with_options(method="nearest"), "linear or cubic"),
        (lambda t: t.align("x", "up").with_options(outside="extrapolate"), "within their ends"),
    ],
)
def test_refusals(action, message):
    with pytest.raises(tx.TableError, match=message):
        action(tx.from_rows(ROWS, ["m", "x"]))


def test_knot_numbers_count_from_the_start_of_each_row_as_it_was_given():
    rows = {
        1: {"step": [0, 1, 2, 3], "T": [10, 8, 6, 1], "L": [0, 1, 2, 9]},
        2: {"step": [0, 1, 2], "T": [20, 18, 16], "L": [0, 1, 2]},
    }
    falling = tx.from_rows(rows, ["m", "step"]).align("T", by="index")
    close(falling["L"](m=1.5, T=[11.0, 15.0]), [2, 0])
    columns = {"T": [[0, 1, 2, 3], [np.nan, 10, 20, 30]], "L": [[0, 1, 2, 9], [np.nan, 1, 2, 9]]}
    late = tx.from_grid({"m": [1, 2], "step": [0, 1, 2, 3]}, columns).align("T", by="index")
    close(late["L"](m=1.5, T=[11.0, 16.5]), [2, 9])
