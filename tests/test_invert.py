"""Inverse lookup, and the table that `at` leaves."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import close, curve, uneven
from hypothesis import given
from hypothesis import strategies as st
from jax.test_util import check_grads

import tabulax as tx

NAN = np.nan


def tracks(**options):
    rows = {
        1: {"step": [0, 1, 2, 3], "age": [0, 4, 8, 12]},
        2: {"step": [0, 1, 2], "age": [0, 2, 4]},
    }
    return tx.from_rows(rows, ["mass", "step"], **options)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"layout": "padded"}, {"missing": "hole"}], ids=str)
def test_unequal_tracks(dtype, options):
    def step(table, mass, age):
        return table.at(mass=mass).invert("age", age)

    table = tracks(**options)
    mass, age = np.array([1.5, 1.5, 1, 1.5, 3, 1.5]), np.array([4.5, 7, 10, 6, 1, NAN])
    expected = [1.5, NAN, 2.5, 2, NAN, NAN]
    close(step(table, mass, age), expected)
    both = jax.jit(jax.vmap(jax.value_and_grad(step, (1, 2)), (None, 0, 0)))
    value, (by_mass, by_age) = both(table, mass, age)
    close(value, expected)
    close(by_age, [1 / 3, 0, 1 / 4, 1 / 3, 0, 0])
    close(by_mass, [1, 0, 0, 4 / 3, 0, 0])


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{}, {"method": "pchip"}, {"scale": {"x": "log", "y": "log"}}], ids=str
)
@given(seed=st.integers(0, 2**32 - 1), sign=st.sampled_from([-1, 1]))
def test_invert_undoes_a_call(x64, options, seed, sign):
    rng = np.random.default_rng(seed)
    rows = {
        m: {"x": uneven(rng, n, 1, 9), "y": uneven(rng, n, 1, 2 + m)[::sign]}
        for m, n in enumerate((7, 4))
    }
    row = tx.from_rows(rows, ["m", "x"], "y", **options).at(m=rng.random())
    x = np.array([1, 9, *rng.uniform(1, 9, 6), *rows[0]["x"][1:-1]])
    np.testing.assert_allclose(row.invert("y", row(x=x)), x, rtol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["linear", "pchip"])
def test_plateaus_jumps_and_holes(method):
    table = curve([0, 1, 2, 3, 3, 4, 5, 6, 7], [0, 2, 2, 2, 5, 6, NAN, 8, 9], method=method)
    values = np.array([2, 3, 5.5, 7, 8, 9, 10.0])
    close(table.invert(values), [1, 3, 3.5, NAN, 6, 7, NAN])
    close(table.map(jnp.negative).invert(-values), [1, 3, 3.5, NAN, 6, 7, NAN])
    close(jax.jit(jax.vmap(jax.grad(table.invert)))(values), [0, 0, 1, 0, 1, 1, 0])


@pytest.mark.slow
def test_a_row_that_reverses():
    rows = {0: {"x": [0, 1, 2], "y": [0, 3, 2]}, 1: {"x": [0, 2], "y": [0, 20]}}
    table = tx.from_rows(rows, ["m", "x"], "y")
    close(table.at(m=0.0).invert("y", 1.5), 0.5)
    with pytest.raises(tx.TableError, match="'y' is not monotonic along 'x'.*bracket"):
        table.at(m=0.0).invert("y", 2.6)
    traced = jax.jit(lambda m: table.at(m=m).invert("y", 2.6))
    close([traced(0.0), traced(0.5)], [NAN, 0.4])
    with pytest.raises(tx.TableError, match="'linear' or 'pchip'"):
        table.with_options(method="nearest").at(m=1).invert("y", 1)


@pytest.mark.slow
def test_a_bracket_chooses_among_roots(dtype):
    table = curve([0, 1, 2, 3], [1, 3, 2, 5])
    close(table.invert(4.0), 8 / 3)
    close(table.invert(2.5, bracket=(0, 1)), 0.75)
    close(table.invert(2.5, bracket=(2, None)), 13 / 6)
    within = jax.jit(jax.value_and_grad(lambda y, a, b: table.invert(y, bracket=(a, b))))
    close(within(2.5, 0.9, 2.1), [1.5, -1])
    close(within(2.5, 0.8, 1.4), [NAN, 0])
    close(within(2.5, 0.0, 1.6), [NAN, 0])
    close(within(3.0, 0.0, 2.0)[0], 1)
    rising = curve([0, 1, 2, 3], [1, 2, 4, 5])
    close(rising.invert(3.0, bracket=(np.array([0, 1.2, 1.6, 1.5]), 1.8)), [1.5, 1.5, NAN, 1.5])
    for bracket, message in [((2, 1), "low to high"), (1.0, "pair"), ((1, 2, 3), "pair")]:
        with pytest.raises(tx.TableError, match=message):
            table.invert(2.5, bracket=bracket)


@pytest.mark.slow
@pytest.mark.parametrize("along", ["m", "x"])
@pytest.mark.parametrize("method", ["linear", "pchip", "cubic"])
@given(seed=st.integers(0, 2**32 - 1))
def test_every_single_root_is_found_and_no_other(x64, method, along, seed):
    """Against the sign changes of the table's own values on a fine grid."""
    rng = np.random.default_rng(seed)
    knots = {"m": uneven(rng, 5, 0, 1), "x": uneven(rng, 6, 0, 1)}
    trend = rng.choice([0, 3, 30]) * np.add.outer(knots["m"], knots["x"])
    table = tx.from_grid(knots, trend + rng.normal(size=(5, 6)), method=method)
    row = table.at({"m" if along == "x" else "x": rng.random()})
    x = np.sort(np.append(np.linspace(0, 1, 4001), knots[along]))
    y = np.asarray(row(x))
    values = rng.uniform(y.min() - 0.1, y.max() + 0.1, 16)
    crossings = np.diff(y[None, :] > values[:, None], axis=1)
    found = np.asarray(_traced(row, values))
    single = crossings.sum(axis=1) == 1
    assert (np.isfinite(found) == single).all()
    np.testing.assert_allclose(found[single], x[crossings.argmax(axis=1)][single], atol=3e-4)
    np.testing.assert_allclose(np.asarray(row(found))[single], values[single], atol=1e-11)


@jax.jit
def _traced(row, values):
    return row.invert(values)


@pytest.mark.slow
@pytest.mark.parametrize("missing", ["skip", "hole"])
@pytest.mark.parametrize("step", [1, 0.7])
def test_long_rows_that_start_and_end_apart(x64, missing, step):
    rng = np.random.default_rng(1)
    spans = {0: (3, 90), 1: (0, 70), 2: (35, 100)}
    rows = {
        m: {"x": step * np.arange(*span), "y": -np.cumsum(rng.random(span[1] - span[0]))}
        for m, span in spans.items()
    }
    table = tx.from_rows(rows, ["m", "x"], "y", missing=missing)
    m = np.append(rng.uniform(0, 2, 200), [0, 1, 2] * 2)
    low, high = map(np.asarray, table.at(m=m).bounds("x"))
    x = low + (high - low) * np.append(rng.random(200), [0] * 3 + [1] * 3)
    y = np.asarray(table(m=m, x=x))
    np.testing.assert_allclose(table.at(m=m).invert("y", y), x, atol=1e-9)
    beyond = y + np.where(np.arange(206) < 203, 1e-6, -1e-6)
    assert np.isnan(table.at(m=m).invert("y", beyond)[200:]).all()


def test_along_an_outer_axis_of_ragged_rows():
    close(
        tracks().at(step=np.array([1.0, 1, 2.5])).invert("age", np.array([2.5, 5, 10])),
        [1.75, NAN, 1],
    )
    close(jax.grad(lambda age: tracks().at(step=1.0).invert("age", age))(2.5), -0.5)
    with pytest.raises(tx.TableError, match="fix all but one"):
        tracks().invert("age", 1)


@pytest.mark.slow
def test_second_derivatives(x64):
    table = curve([0, 1, 3, 4], [0, 1, 5, 12], method="pchip")
    root = jax.jit(lambda value, y: table.with_values(y).invert(value))
    check_grads(root, (2.2, table.values), order=2, modes=["rev"], eps=1e-6)


def test_the_table_that_at_leaves():
    rows = {0: {"x": [0, 1, 1, 4], "y": [0, 2, 6, 12]}, 1: {"x": [0, 2, 3], "y": [0, 4, 0]}}
    table = tx.from_rows(rows, ["m", "x"], "y", units={"m": "kg", "x": "s"})
    row = table.at(m=0.5)
    assert (row.axes, row.units, row.bounds("x")) == (("x",), {"x": "s"}, (0, 3))
    assert row.knots("x").tolist() == [0, 1, 1, 2, 3]
    close(row.values, [0, 2, 4, 6, 5])
    close(row.map(lambda v: 2 * v)(x=2.5), 11)
    assert table.at(m=1).values.tolist() == [0, 4, 0]
    close(jax.jit(lambda row: row(x=2.5))(row), 5.5)
    close(table.at(x=2.5)(m=0.5), 5.5)
    with pytest.raises(tx.TableError, match="already fixed"):
        row(m=0, x=1)
    with pytest.raises(tx.TableError, match="before at"):
        table.with_options(method="pchip").at(m=0.5).map(jnp.sqrt)


def test_the_values_of_a_grid_at_a_traced_point():
    table = tx.from_grid({"m": [0, 1], "x": [0, 1, 1]}, [[0, 2, 4], [2, 4, 8]])
    close(jax.jit(lambda t, m: t.at(m=m).values)(table, 0.5), [1, 3, 6])


def test_temperatures_in_a_real_equation_of_state(shared, x64):
    path = shared / "data/eos/CD21_HHe.txt.gz"
    rho, T = (np.loadtxt(path, skiprows=lines, max_rows=1) for lines in (14, 15))
    P = np.loadtxt(path, skiprows=16, usecols=1).reshape(len(T), len(rho))
    eos = tx.from_grid({"T": T, "rho": rho}, P)
    rng = np.random.default_rng(0)
    density, temperature = 10 ** rng.uniform([0, 2.2], [3.7, 4.4], (300, 2)).T
    rows = np.array([[np.interp(x, rho, row) for row in P] for x in density])
    pressure = np.array([np.interp(x, T, row) for x, row in zip(temperature, rows, strict=True)])
    once = (np.diff(rows > pressure[:, None]).sum(axis=1)) == 1
    assert (once & (np.diff(rows) < 0).any(axis=1)).sum() > 50 and not once.all()

    found = jax.jit(lambda x, y: eos.at(rho=x).invert(y))(density, pressure)
    np.testing.assert_allclose(found, np.where(once, temperature, np.nan), rtol=1e-9)


def test_values_a_rounding_step_apart_keep_their_own_knots():
    values = np.float32([1e8, 1e9, 1e9 + 64, 1e9 + 128, 2e9])
    found = tx.from_grid({"x": np.arange(5)}, values).invert("values", values)
    np.testing.assert_array_equal(found, np.arange(5))
