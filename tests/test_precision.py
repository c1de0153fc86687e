"""What rounding, and the range of float32, must not do to an answer."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from helpers import at, close, curve

import tabulax as tx

pytestmark = [pytest.mark.optimised, pytest.mark.every_mode]
NAN = np.nan
STEPS = np.arange(5)


@pytest.mark.parametrize("start", [2_460_000, 2_460_000.25, 60_000.3, 1000])
def test_rounding_does_not_move_a_query(x64, start):
    knots, y = (start + STEPS).astype(np.float32), STEPS**2.0
    x = knots[1].astype(float) + np.array([-0.8, -0.2, -2e-3, 2e-3, 0.2, 1.9])
    expected = np.interp(x, knots, y)
    close(curve(knots, y)(x=x), expected, atol=1e-12)
    close(tx.interp(x, knots, y), expected, atol=1e-12)


def test_float32_does_not_move_a_query_that_it_holds():
    x = 1e6 + np.array([0.9375, 1.0625])
    close(curve(1e6 + STEPS, STEPS**2)(x=x), [0.9375, 1.1875])


def test_typed_decimals_reach_the_ends_of_a_fine_float32_axis(x64):
    typed = np.array([5000.01, 5000.02, 5000.03])
    close(curve(typed.astype(np.float32), [1, 2, 4])(x=typed[[0, 2]]), [1, 4], atol=0.1)


def minutes():
    times = np.datetime64("2024-01-01") + np.timedelta64(5, "m") * STEPS
    times = xr.Variable("t", times, encoding={"units": "days since 1858-11-17", "dtype": float})
    return xr.DataArray(STEPS, {"t": times})


FINE = 60_000 + STEPS / 720
ROWS = {0: {"x": STEPS, "y": STEPS}, 1: {"x": 2_460_000 + STEPS, "y": STEPS}}
TOO_FINE = {
    "daily": lambda: curve(2_460_000 + STEPS, STEPS),
    "hourly": lambda: curve(2_460_000 + STEPS / 24, STEPS),
    "given in float32": lambda: curve((2_460_000 + STEPS).astype(np.float32), STEPS),
    "one row": lambda: tx.from_rows(ROWS, ["m", "x"]),
    "labels": lambda: curve([0, 60_000.001, 60_000.0011], [1, 2, 3], method="exact"),
    "scattered": lambda: tx.from_points(
        {"t": [2460000, 2460001, 2460000], "y": [0, 0, 1]}, [1, 2, 3]
    ),
    "times": lambda: tx.from_xarray(minutes()),
    "interp": lambda: tx.interp(60_000.001, FINE, STEPS),
    "integrate": lambda: curve([0, 1e5], [1, 1]).integrate(FINE),
    "resample": lambda: curve([0, 1e5], [1, 1]).resample(x=FINE),
    "rebin": lambda: tx.rebin(FINE, STEPS[1:], [0, 1e5]),
    "deposit": lambda: tx.deposit([60_000.002], [1], FINE),
}


@pytest.mark.parametrize("call", TOO_FINE.values(), ids=TOO_FINE)
def test_coordinates_too_fine_for_float32_are_refused(call):
    with pytest.raises(tx.TableError, match="Subtract an offset.*jax_enable_x64"):
        call()
    with jax.enable_x64(True):
        call()


def test_traced_coordinates_that_are_too_fine_give_nan():
    assert np.isnan(jax.jit(tx.rebin)(np.array([0, 1e5]), np.ones(1), FINE)).all()
    assert np.isnan(jax.jit(tx.interp)(60_000.001, FINE, STEPS))


def test_a_few_close_knots_are_no_reason_to_refuse():
    ages = np.array([0, 5e9, 1e10, 1e10 + 2048, 1e10 + 4096])
    close(curve(ages, STEPS)(x=7.5e9), 1.5)


FLUSHED = {
    "values": lambda: curve([0, 1], [1e-40, 2e-40]),
    "in float32": lambda: curve([0, 1], np.array([1e-40, 2e-40], np.float32)),
    "some values": lambda: curve([0, 1], [1e-38, 2e-38]),
    "knots": lambda: curve([1e-45, 2e-45], [1, 2]),
    "with_values": lambda: curve([0, 1], [1, 2]).with_values(np.array([1e-40, 2e-40])),
    "logarithms": lambda: curve([0, 1], [1e-50, 2e-50], scale={"values": "log"})(x=0.5),
    "interp": lambda: tx.interp(0.5, [0, 1], [1e-40, 2e-40]),
    "rebin": lambda: tx.rebin([0, 1], [1e-40], [0, 1]),
    "rows": lambda: tx.Ragged.from_list([[1e-40, 2e-40]]).sum(),
}


@pytest.mark.parametrize("call", FLUSHED.values(), ids=FLUSHED)
def test_numbers_that_would_all_flush_are_refused(call):
    with pytest.raises(tx.TableError, match="unit.*jax_enable_x64"):
        call()


def test_a_column_that_nobody_named_is_left_out_if_it_flushes():
    with pytest.warns(tx.TableWarning, match="'faint' underflows float32 and is left out"):
        table = tx.from_columns({"x": [0, 1], "faint": [1e-50, 2e-50], "y": [1, 2]}, ["x"])
    assert list(table.values) == ["y"]


def test_a_small_share_of_a_tiny_value():
    close(curve([0, 1], [1e-36, 2e-36])(x=0.005), 1.005e-36)


def test_values_held_only_as_logarithms_cannot_be_changed():
    table = curve([0, 2], [1e-30, 1e-50], scale={"values": "log"})
    for double in (lambda t: t.map(lambda v: 2 * v), lambda t: t.with_values(2 * t.values)):
        with pytest.raises(tx.TableError, match="held only as logarithms"):
            double(table)
        assert np.isnan(jax.jit(double)(table)(x=0.1))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["linear", "pchip"])
@pytest.mark.parametrize("unit", [1e15, 1])
def test_the_derivative_of_a_root_whose_slope_is_out_of_range(method, unit):
    values = 1e-26 * np.array([[1, 3], [2, 4]])
    table = tx.from_grid({"m": [0, 1], "nu": [1e14, 1e15]}, values, method={"nu": method})
    for derivative in (jax.grad, jax.jacfwd):
        slope = derivative(lambda m: table.at(m=m).invert(2.5e-26) / unit)(0.5)
        close(slope, -0.45e15 / unit)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_log_column_is_inverted_beyond_the_range(dtype, sign):
    table = curve(STEPS[:4], 10.0 ** (sign * np.array([30, 40, 45, 50])), scale={"values": "log"})
    close(table.invert(10.0 ** (sign * np.array([47, 50, 51]))), [2.4, 3, NAN])


@pytest.mark.slow
@pytest.mark.parametrize("scale", ["linear", "log"])
def test_many_segments_that_would_each_flush(scale):
    table = curve(np.linspace(0.1, 10, 100_001), np.full(100_001, 1e-35), scale={"values": scale})
    np.testing.assert_allclose(table.integrate([0, 20]), [9.9e-35], rtol=2e-5)
    np.testing.assert_allclose(table.integrate_product([0, 20], [2, 2]), 19.8e-35, rtol=2e-5)


@pytest.mark.slow
def test_a_product_whose_slope_would_flush():
    nu, sigma = np.array([3e15, 1e16, 3e16]), np.array([6e-24, 1e-24, 0])
    table = curve([1e15, 1e17], [1e5, 1e5])
    close(table.integrate_product(nu, sigma), 3.45e-3)
    close(curve(nu, sigma).integrate_product([1e15, 1e17], [1e5, 1e5]), 3.45e-3)
    close(table.map(lambda v: v * 1e-25).integrate_product(nu, sigma), 3.45e-28)
    by_value = jax.grad(lambda y: table.with_values(y).integrate_product(nu, sigma))(table.values)
    close(by_value.sum(), 3.45e-8)


@pytest.mark.parametrize("kind", [int, float])
@pytest.mark.parametrize("days", [[0, 1, 2], [0, 1, 100]], ids=str)
def test_large_integer_labels_keep_their_own_rows(dtype, kind, days):
    labels = (20_240_100 + np.array(days)).astype(kind)
    table = curve(labels, [1, 2, 3], method="exact", outside=0.0)
    close(table(x=20240101.0), 2)
    close(table(x=[20240101, NAN, 20240100.5, 1e30, 20240099]), [2, NAN, 0, 0, 0])
    close(jax.jit(at)(table, 20240101), 2)
    close(jax.jit(at)(table, 20240101.0), NAN if dtype is np.float32 else 2)
    assert table.select(x=20240101).values.tolist() == [2]


def test_a_traced_float_finds_the_only_label_that_rounds_to_it():
    close(jax.jit(at)(curve([1e6, 123_456_789, 1e9], [1, 2, 3], method="exact"), 123456789.0), 2)


def test_offsets_beyond_32_bits_are_refused():
    values = np.broadcast_to(np.float32(1), 2**31 + 2)
    with pytest.raises(tx.TableError, match=r"2\*\*31"):
        tx.Ragged(values, [0, 2**31, 2**31 + 2])


@pytest.mark.parametrize("container", [tx.Ragged, tx.Padded])
def test_a_traced_row_that_a_width_would_cut(container):
    rows = container.from_list([[1.0, 2, 3], [4]])
    close(jax.jit(lambda rows: rows.to_padded(2).sum())(rows), [NAN, 4])
    close(jax.jit(lambda rows: rows.row(0, 2)[0])(rows), [NAN, NAN])
    whole = container.from_list([[1, 2, 3], [4]])
    assert jax.jit(lambda rows: rows.to_padded(2).lengths)(whole).tolist() == [0, 1]


def slope_at_one(table):
    return jax.grad(at, 1)(table, 1.0)


@pytest.mark.parametrize("method", ["linear", "cubic"])
def test_the_slope_beside_a_traced_nan(method):
    table, y = curve([0, 1, 2], [0, 1, 5], method=method), jnp.array([0, 1, NAN])
    close(jax.jit(lambda y: slope_at_one(table.with_values(y)))(y), 1)
    changed = jax.jit(tx.Table.with_values)(table, y)
    carried = jax.lax.scan(lambda t, _: (t.with_values(y + 0 * t.values), None), table, length=1)[0]
    chosen = jax.lax.cond(False, lambda: table, lambda: changed)
    for form in (changed, carried, chosen, tx.unstack(tx.stack([table, changed]))[1]):
        close(jax.jit(slope_at_one)(form), 1)
    close(slope_at_one(changed.select(x=(0, 2))), 1)


def test_finite_values_keep_the_quicker_kernel():
    table = curve([0, 1, 2], [0, 1, 5])

    def reads(table):
        return str(jax.make_jaxpr(slope_at_one)(table)).count("gather")

    forms = jax.jit(lambda t: t)(table), tx.unstack(tx.stack([table, table]))[0]
    assert {reads(form) for form in forms} == {reads(table)}
    assert reads(table) < reads(jax.jit(lambda t: t.map(jnp.sqrt))(table))


def test_a_gap_between_two_nights_does_not_hide_fine_times():
    times = 60_000 + np.r_[np.arange(100), 21_600 + np.arange(100)] * 2 / 1440
    for call in (
        lambda: tx.rebin([60_000, 60_031], [1.0], times),
        lambda: curve([59_000, 61_000], [1, 1]).integrate(times),
        lambda: curve(times, np.arange(200) % 2),
    ):
        with pytest.raises(tx.TableError, match="cannot resolve.*Subtract an offset"):
            call()
