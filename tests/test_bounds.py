"""`bounds` is the range in which a table has an answer."""

import jax
import numpy as np
import pytest
from astropy.io import fits
from helpers import close, curve

import tabulax as tx

NAN = np.nan
HOLED = np.array([[1, 1, 1, NAN], [NAN, 1, 1, 1], [NAN, NAN, NAN, 1]])


def grid(values=HOLED, **options):
    return tx.from_grid({"m": [0, 1, 2], "x": [0, 1, 2, 3]}, values, **options)


@pytest.mark.parametrize(
    "table",
    [grid, lambda: grid(np.ones((3, 4))).with_values(HOLED), lambda: tx.pad(grid(outside=0.0))],
    ids=["holes", "NaN values", "padded"],
)
def test_holes_narrow_the_bounds(table):
    low, high = jax.jit(lambda t, m: t.at(m=m).bounds("x"))(table(), np.array([0, 0.5, 1, 1.5, 3]))
    close(low, [0, 1, 1, 3, NAN])
    close(high, [2, 2, 3, 3, NAN])
    close(table().at(x=0.5).bounds("m"), [0, 0])


def test_a_table_with_no_axis_fixed():
    close(curve([0, 1, 2], [5, 6, NAN]).bounds("x"), [0, 1])
    close(curve([0, 1, 1, 2], [5, 6, NAN, NAN]).bounds("x"), [0, 1])
    stack = tx.stack([curve([0, 1, 2], [5, 6, NAN]), curve([0, 1, 2], [NAN, 6, 7])])
    close(stack.bounds("x"), [[0, 1], [1, 2]])


def test_a_complete_grid_has_no_bounds_beyond_its_range():
    close(grid(np.ones((3, 4))).at(m=[0.5, 9]).bounds("x"), [[0, NAN], [3, NAN]])


def test_several_free_axes_of_ragged_rows():
    ends = {(0, 1): 4, (0, 3): 2, (1, 2): 9, (1, 7): 8}
    rows = {key: {"x": [0, end], "y": [1, 1]} for key, end in ends.items()}
    table = tx.from_rows(rows, ["Z", "m", "x"], "y").at(Z=[0, 0.5, 1])
    close(table.bounds("m"), [[1, 2, 2], [3, 3, 7]])
    close(table.bounds("x")[1], [4, 2, 9])


def test_an_outer_cubic_needs_only_its_two_nearest_rows():
    rows = {m: {"x": [0, 2 if m == 3 else 4], "y": [1, 1]} for m in range(4)}
    close(tx.from_rows(rows, ["m", "x"], "y", method={"m": "cubic"}).at(m=1.5).bounds("x"), [0, 4])


@pytest.mark.slow
def test_the_claret_grid(shared):
    path = shared / "data/grids/claret2017_table25.fits"
    table, nodes = tx.read(path, ["xi", "Z", "Teff", "logg"], missing="hole"), fits.getdata(path)
    close(table.at(xi=2, Z=0, Teff=9100).bounds("logg"), [2, 5])
    close(table.at(xi=8, Z=-5, Teff=9100).bounds("logg"), [NAN, NAN])
    hot = nodes["Teff"][(nodes["xi"] == 2) & (nodes["Z"] == 0) & (nodes["logg"] == 1)]
    close(table.at(xi=2, Z=0, logg=1).bounds("Teff"), [hot.min(), hot.max()])
