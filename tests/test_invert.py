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


@pytest.mark.parametrize("method", ["linear", "pchip"])
def test_plateaus_jumps_and_holes(method):
    table = curve([0, 1, 2, 3, 3, 4, 5, 6, 7], [0, 2, 2, 2, 5, 6, NAN, 8, 9], method=method)
    values = np.array([2, 3, 5.5, 7, 8, 9, 10.0])
    close(table.invert(values), [1, 3, 3.5, NAN, 6, 7, NAN])
    close(table.map(jnp.negative).invert(-values), [1, 3, 3.5, NAN, 6, 7, NAN])
    close(jax.jit(jax.vmap(jax.grad(table.invert)))(values), [0, 0, 1, 0, 1, 1, 0])


def test_a_row_that_reverses():
    rows = {0: {"x": [0, 1, 2], "y": [0, 3, 2]}, 1: {"x": [0, 2], "y": [0, 20]}}
    table = tx.from_rows(rows, ["m", "x"], "y")
    with pytest.raises(tx.TableError, match="'y' is not monotonic along 'x'"):
        table.at(m=0.0).invert("y", 1.0)
    traced = jax.jit(lambda m: table.at(m=m).invert("y", 1.3))
    close([traced(0.0), traced(0.5)], [NAN, 0.2])
    with pytest.raises(tx.TableError, match="'linear' or 'pchip'"):
        table.with_options(method="nearest").at(m=1).invert("y", 1)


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
