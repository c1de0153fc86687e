"""`cross_validate`, `explain`, and the summary's word on rows that end apart."""

import numpy as np
import pytest
import table_kinds
from helpers import close, uneven
from scipy.interpolate import PchipInterpolator
from test_align import two

import tabulax as tx

NAN = np.nan


def test_each_knot_is_left_out_in_turn(x64):
    rng = np.random.default_rng(0)
    x, y = uneven(rng, 9, 0, 1), rng.uniform(1, 2, (9, 3))
    table = tx.from_grid({"x": x}, y, method="pchip", scale={"values": "log"})
    without = [
        PchipInterpolator(np.delete(x, k), np.delete(np.log(y), k, 0))(x[k]) for k in range(1, 8)
    ]
    residuals = table.cross_validate("x")
    close(residuals.knots("x"), x[1:-1])
    close(residuals.values, np.exp(without) - y[1:-1])


def test_alignment_regains_coverage():
    rows = {
        1: {"age": [0, 6], "L": [8, 0]},
        2: {"age": [0, 4], "L": [9, 2]},
        3: {"age": [0, 2], "L": [12, 2]},
    }
    table = tx.from_rows(rows, ["mass", "age"], "L")
    close(table.cross_validate("mass").values, [1, NAN])
    close(table.align("age", by="index").cross_validate("mass").values, [1, -1])
    with pytest.raises(tx.TableError, match="three knots"):
        table.cross_validate("age")


@pytest.mark.slow
def test_explain_names_the_row_that_ends():
    assert two().explain(mass=1.25, age=3).splitlines() == [
        "At mass=1.25, age=3, the table is NaN.",
        "  age=3 is outside the row at mass=2, which runs from 0 to 2",
        "It is blended from these rows:",
        "  mass=1: weight 0.75, age from 0 to 4",
        "  mass=2: weight 0.25, age from 0 to 2",
    ]
    smooth = two().align("age", by="index")
    assert "the table is defined" in smooth.explain(mass=1.25, age=3)
    assert "outside the range of the blended row, 0 to 3.5" in smooth.explain(mass=1.25, age=4)
    with pytest.raises(tx.TableError, match="one point"):
        two().explain(mass=[1, 2], age=1)


@pytest.mark.parametrize(
    ("kind", "point", "reason"),
    [
        ("holes", {"x": 0.1, "y": 1.5, "z": 2}, "there is a hole at x=0.1, y=2, z=2"),
        ("elements", {"kT": 1.5, "Z": 26, "E": 1.5}, "the row at kT=2 has no label Z=26"),
        ("labels", {"band": "g", "w": 6}, "row at band=g, which runs from 4 to 5, so outside=0"),
        ("scattered curves", {"x": 1, "y": 1, "t": 0}, "x=1, y=1 is outside the hull"),
        ("an empty row", {"row": 0.5, "x": 1}, "the row at row=1 is empty"),
        ("ragged", {"mass": NAN, "age": 2}, "the query for mass is NaN"),
    ],
)
def test_explain_gives_each_kind_of_reason(kind, point, reason):
    assert reason in table_kinds.KINDS[kind]().explain(point)


def test_explain_names_a_column_and_keeps_text_as_text():
    table = tx.from_grid({"x": [0, 1]}, {"a": [1, 2], "b\x1b[2J": [1, NAN]})
    assert "b\\x1b[2J is NaN at the node x=1" in table.explain(0.5)


def test_the_summary_says_when_rows_end_apart():
    for text in (" ".join(repr(two()).split()), two()._repr_html_()):
        assert "50% of their range in age is NaN (at worst 50%)" in text
        assert "align()" in text
    assert "apart" not in repr(two().align("age", by="age"))
    assert "apart" not in repr(two(method={"mass": "exact"}))
