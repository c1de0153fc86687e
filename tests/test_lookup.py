"""Point lookups against NumPy and SciPy, and under JAX's transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import at, close, curve, uneven
from hypothesis import given
from hypothesis import strategies as st
from jax.test_util import check_grads
from scipy.interpolate import PchipInterpolator, RegularGridInterpolator

import tabulax as tx

NAN = np.nan
seeds = st.integers(0, 2**32 - 1)
ORACLES = {
    "linear": lambda x, xp, fp: np.interp(x, xp, fp, left=NAN, right=NAN),
    "pchip": lambda x, xp, fp: PchipInterpolator(xp, fp, extrapolate=False)(x),
}


def tracks(rng, lengths=(2, 3, 40, 9, 300)):
    xs = [
        uneven(rng, n, *np.sort(rng.uniform(1, 3, 2) + [-0.5, 1])) for n in rng.permutation(lengths)
    ]
    return xs, [rng.integers(1, 5, len(x)) + (rng.random(len(x)) < 0.5) * x for x in xs]


@pytest.mark.slow
@pytest.mark.parametrize("method", ORACLES)
@pytest.mark.parametrize("layout", ["offsets", "padded"])
@given(seed=seeds)
def test_ragged_rows_match_numpy_and_scipy(x64, method, layout, seed):
    rng = np.random.default_rng(seed)
    xs, ys = tracks(rng)
    x = np.concatenate([rng.uniform(0, 5, 100), rng.choice(np.concatenate(xs), 100)])
    expected = [ORACLES[method](x, *row) for row in zip(xs, ys, strict=True)]
    row = np.arange(5)[:, None]
    rows = [{"x": x, "y": y} for x, y in zip(xs, ys, strict=True)]
    table = tx.from_rows(
        rows, ["row", "x"], "y", method={"row": "exact", "x": method}, layout=layout
    )
    close(table(row=row, x=x), expected, atol=1e-13)
    container = tx.Ragged if layout == "offsets" else tx.Padded
    xp, fp = container.from_list(xs), container.from_list(ys)
    close(tx.interp(x, xp, fp, row=row, method=method), expected, atol=1e-13)


SPACINGS = [
    lambda u: u,
    lambda u: 10 ** (30 * u - 15),
    lambda u: -(10 ** (6 * u)),
    lambda u: np.where(u < 0.6, 0.3 + 1e-4 * u, u),
    lambda u: 1e6 + np.where(u < 0.6, np.round(50 * u) / 16, 1e3 * u),
    lambda u: 1e-33 * (1 + u),
    lambda u: 1e38 * (6 * u - 3),
]


@pytest.mark.optimised
@pytest.mark.filterwarnings("ignore:.*three or more")
@given(seed=seeds)
def test_the_guided_search_finds_every_knot_however_spaced(dtype, seed):
    rng = np.random.default_rng(seed)
    xs = [np.sort(spacing(rng.random(500))).astype(dtype) for spacing in SPACINGS]
    columns = {
        "row": np.arange(len(xs)),
        "x": np.array(xs),
        "k": np.tile(np.arange(500), (len(xs), 1)),
    }
    ragged = tx.from_columns(columns, ["row", "x"], "k", method={"row": "exact"})
    expected = np.array([np.searchsorted(x, x, side="right") - 1 for x in xs])
    np.testing.assert_array_equal(ragged(row=columns["row"][:, None], x=columns["x"]), expected)
    for x, positions in zip(xs, expected, strict=True):
        np.testing.assert_array_equal(curve(x, np.arange(500))(x=x), positions)


def test_a_row_too_long_for_a_narrow_guide():
    x = np.unique(np.random.default_rng(0).integers(0, 10**6, 40_000)) * 8.0
    table = curve(x, np.arange(len(x)), method="nearest")
    np.testing.assert_array_equal(table(x=x[:-1] + 3), np.arange(len(x) - 1))


def test_one_step_below_a_long_run_of_equal_knots_is_on_its_right_side():
    knots, x = np.float32([0, *[1] * 30, 2]), np.float32([1 - 2**-24, 1])
    close(tx.interp(x, knots, np.arange(32.0)), [30, 30])


def test_a_batch_large_enough_to_be_split_into_passes(x64):
    rng = np.random.default_rng(0)
    knots = {name: uneven(rng, count) for name, count in zip("abc", (4, 20, 5), strict=True)}
    a, b, c = np.meshgrid(*knots.values(), indexing="ij")
    table = tx.from_grid(knots, a * b**2 + c**2 * b, method="cubic")
    a, b, c = rng.random((3, 10_000))
    slope = jax.grad(lambda b: table(a=a, b=b, c=c).sum())(b)
    close(table(a=a, b=b, c=c), a * b**2 + c**2 * b, atol=1e-12)
    close(slope, 2 * a * b + c**2, atol=1e-10)


@pytest.mark.parametrize("method", ["linear", "nearest", "pchip"])
@given(seed=seeds)
def test_grids_match_scipy(x64, method, seed):
    rng = np.random.default_rng(seed)
    knots = {name: uneven(rng, n) for name, n in zip("abc", (4, 6, 5), strict=True)}
    values, points = rng.normal(size=(4, 6, 5, 2)), rng.uniform(-0.1, 1.1, (12, 3))
    oracle = RegularGridInterpolator(tuple(knots.values()), values, method, bounds_error=False)
    table = tx.from_grid(knots, values, method=method)
    close(table(dict(zip("abc", points.T, strict=True))), oracle(points), atol=1e-13)


def test_cubic_is_exact_for_quadratics_and_smooth(x64):
    rng = np.random.default_rng(0)
    x, y, q = uneven(rng, 7), uneven(rng, 3), rng.uniform(-0.2, 1.2, (2, 30))

    def quadratic(x, y):
        return (1 + 2 * x - 3 * x**2) * (2 - y**2)

    table = tx.from_grid(
        {"x": x, "y": y}, quadratic(x[:, None], y), method="cubic", outside="extrapolate"
    )
    close(table(x=q[0], y=q[1]), quadratic(*q), atol=1e-12)
    slope = jax.vmap(jax.grad(curve(x, rng.normal(size=7), method="cubic")))
    np.testing.assert_allclose(slope(x[1:-1] - 1e-10), slope(x[1:-1]), atol=1e-6)


def test_log_scales_are_exact_for_power_laws(dtype):
    x, q = np.array([1e-3, 1.0, 1.001, 1e4]), np.array([1e-4, 0.02, 1.0005, 7, 1e5])
    table = curve(x, 3 * x**-2.5, scale={"x": "log", "values": "log"}, outside="extrapolate")
    close(table(x=q), 3 * q.astype(dtype).astype(float) ** -2.5, ulps=100)
    close(table.values, 3 * x**-2.5, ulps=32)


@pytest.mark.parametrize(
    ("outside", "expected"),
    [
        ("nan", [NAN] * 4),
        ("clamp", [1, 1, 5, 5]),
        ("extrapolate", [NAN, 0, 8, NAN]),
        (-7, [-7] * 4),
    ],
)
def test_outside(outside, expected):
    table = curve([1, 2, 3], [1, 2, 5], outside=outside)
    x = np.array([-np.inf, 0, 4, np.inf])
    close(table(x=x), expected)
    assert not table.contains(x=x).any()
    close(tx.interp(x, [1, 2, 3], [1, 2, 5], outside=outside), expected)


def test_pchip_extrapolates_as_scipy_does(x64):
    x, y, q = [0, 1, 3, 4], [1, 2, 6, 5], np.array([-1, 5.0])
    close(curve(x, y, method="pchip", outside="extrapolate")(x=q), PchipInterpolator(x, y)(q))


@pytest.mark.parametrize("scale", ["linear", "log"])
def test_the_outermost_axis_decides(scale):
    options = {"outside": {"a": -1.0, "b": 7.3}, "scale": {"values": scale}}
    table = tx.from_grid({"a": [0, 1], "b": [0, 1]}, [[1, 2], [3, 4]], **options)
    assert table(a=[2, 2, 0.3], b=[2, 0.5, 2]).tolist() == [-1, -1, np.float32(7.3)]
    assert np.isnan(table.with_options(outside={"a": "nan"})(a=2, b=2))


def nested():
    """Labels over ragged temperatures over ragged energies, holding the plane 2 T + E + 10 k."""
    rows = {}
    for k, (name, temperatures) in enumerate({"Fe": [1, 2, 4], "C": [1, 3]}.items()):
        for t in temperatures:
            energy = np.linspace(0, 1 + t, 2 + t)
            rows[name, t] = {
                "E": energy,
                "y": 2 * t + energy + 10 * k,
                "v": np.outer(energy, [1, 2]),
            }
    return rows | {("C", 5): {"E": [], "y": [], "v": []}}


@pytest.mark.parametrize("layout", ["offsets", "padded"])
def test_labels_and_ragged_axes_at_any_depth(layout):
    table = tx.from_rows(nested(), ["ion", "T", "E"], layout=layout)
    result = table(ion=["Fe", "C", "C", "C", "Fe"], T=[3, 2, 2, 4, 4], E=[2.5, 1.5, 2.5, 0, 5])
    close(result["y"], [8.5, 15.5, NAN, NAN, 13])
    close(result["v"], np.outer([2.5, 1.5, NAN, NAN, 5], [1, 2]))
    by_position = jax.jit(lambda t, k: t["y"](ion=k, T=1, E=1))
    close(by_position(table, np.array([0, 1, 2, -1])), [3, 13, NAN, NAN])
    assert table.knots("ion") == ("Fe", "C")
    assert [row.tolist() for row in table.knots("T").to_list()] == [[1, 2, 4], [1, 3, 5]]


def test_an_inner_label_axis_and_exact_numbers():
    columns = {"x": [0, 0, 1, 1, 1], "band": list("grgri"), "y": [0, 10, 2, 14, 5]}
    table = tx.from_columns(columns, ["x", "band"], "y")
    close(table(x=[0.5, 0.5, 1], band=["r", "i", "i"]), [12, NAN, 5])
    numbers = curve([26, 2**24, 2**24 + 1], [1, 2, 3], method="exact", outside="clamp")
    close(numbers(x=[26, 2**24 + 1, 2**24, 27]), [1, 3, 2, NAN])
    close(numbers(x=[26.0, 26.5]), [1, NAN])
    close(curve([0.1, 0.7], [1, 2], method="exact")(x=[0.7, 0.4]), [2, NAN])


def test_holes_on_outer_axes_over_ragged_curves():
    rows = {
        key: {"x": [0, end], "y": [0, end]}
        for key, end in {(0, 0): 2, (0, 1): 3, (0, 2): 3, (1, 0): 4, (1, 2): 5}.items()
    }
    holes = tx.from_rows(rows, ["a", "b", "x"], "y", missing={"a": "hole", "b": "hole"})
    point = {"a": [0, 1, 0.5], "b": [0.5, 1, 2], "x": 1.5}
    close(holes(point), [1.5, NAN, 1.5])
    close(tx.from_rows(rows, ["a", "b", "x"], "y")(point), [1.5] * 3)


@pytest.mark.parametrize("method", ["linear", "pchip", "cubic"])
@pytest.mark.slow
def test_second_derivatives_in_queries_values_and_knots(x64, method):
    rng = np.random.default_rng(1)
    xp = tx.Ragged.from_list([uneven(rng, n) for n in (3, 6)])

    def value(x, knots, values):
        rows = (tx.Ragged(v, xp.offsets) for v in (knots, values))
        return tx.interp(x, *rows, row=np.array([0, 1, 1]), method=method)

    arguments = jnp.array([0.31, 0.05, 0.52]), xp.values, jnp.array(rng.normal(size=9))
    check_grads(jax.jit(value), arguments, order=2, modes=["fwd", "rev"], eps=1e-6)


@pytest.mark.slow
def test_second_derivatives_of_a_log_scaled_table(x64):
    rows = {
        m: {"x": np.geomspace(1, 9, 3 + m), "y": m + np.geomspace(1, 9, 3 + m)} for m in (1, 2, 3)
    }
    table = tx.from_rows(rows, ["m", "x"], "y", scale={"x": "log", "y": "log"})
    value = jax.jit(lambda m, x, y: table.with_values(y)(m=m, x=x))
    check_grads(value, (1.4, 2.3, 1.1 * table.values), order=2, modes=["rev"], eps=1e-6)


def test_scan_jacfwd_and_hessian():
    x, y = np.array([0.0, 1, 3]), np.array([0.0, 2])
    table = tx.from_grid({"x": x, "y": y}, np.outer(x, y))

    def product(point):
        return table(x=point[0], y=point[1])

    point = jnp.array([1.0, 0.5])
    close(jax.jit(jax.jacfwd(product))(point), [0.5, 1])
    close(jax.jit(jax.hessian(product))(point), [[0, 1], [1, 0]])
    _, path = jax.lax.scan(lambda x, _: (table(x=x, y=1.5),) * 2, jnp.float32(1), length=4)
    close(path, [1.5, 2.25, 3.375, NAN])


def test_the_program_has_no_callback_and_does_not_grow_with_rows():
    def program(count):
        rows = {m: {"x": np.arange(2 + m % 7), "y": np.ones(2 + m % 7)} for m in range(count)}
        table = tx.from_rows(rows, ["m", "x"], "y")
        return str(jax.make_jaxpr(lambda t: t(m=1.5, x=0.5))(table))

    few, many = program(30), program(900)
    assert "callback" not in many
    assert few.count(" = ") == many.count(" = ")


def test_an_eager_call_compiles_once(compilations):
    table = curve([0, 1, 2, 4, 8, 9, 11], np.arange(7))
    table(x=0.5)
    compilations.clear()
    results = [table(x=x) for x in (1, 1.5, np.float64(3), np.float32(6))]
    results.append(at(curve(np.arange(7), np.arange(7), attrs={"other": 1}), 2.0))
    assert not compilations
    close(results, [1, 1.5, 2.5, 3.5, 2])


def test_interp_with_absent_empty_and_unpaired_rows():
    xp, fp = tx.Ragged.from_list([[0, 1], [], [2], []]), tx.Padded.from_list([[5, 7], [], [9], []])
    result = tx.interp([0.5, 0, 5, 0, 0.5, 0.5], xp, fp, row=[0, 1, 2, 3, 4, -1], outside="clamp")
    close(result, [6, NAN, 9, NAN, NAN, NAN])
    falling = tx.Ragged.from_list([[1, 0], [], [2], []])
    assert np.isnan(jax.jit(lambda xp: tx.interp(0.5, xp, fp, row=0, outside="clamp"))(falling))
    for arguments, message in [
        ((falling, fp, 0), "row 0 of xp is not increasing"),
        ((xp, fp), "row="),
        ((xp, tx.Ragged.from_list([[5], [7], [9], []]), 0), "row 0 has 2 knots"),
        (([0, NAN], [1, 2]), "NaN"),
    ]:
        with pytest.raises(tx.TableError, match=message):
            tx.interp(0.5, *arguments)


@pytest.mark.parametrize("rows", [lambda row: row, lambda row: tx.Padded.from_list([row])])
def test_interp_warns_of_what_float32_loses(rows):
    with pytest.warns(tx.TableWarning, match="merges 1 knots of xp"):
        tx.interp(58000.5, rows([58000.001, 58000.0012, 58001]), rows([0.0, 1, 2]))
    with pytest.warns(tx.TableWarning, match="flushes 1 numbers of fp"):
        tx.interp(0.5, rows([0.0, 1, 2]), rows([1e-50, 1, 2]))


@pytest.mark.parametrize("outside", ["nan", "extrapolate"])
@pytest.mark.slow
def test_derivatives_of_spectra_on_a_grid(x64, outside):
    rng = np.random.default_rng(0)
    knots = {name: uneven(rng, n) for name, n in zip("abcd", (4, 3, 20, 2), strict=True)}
    table = tx.from_grid(knots, rng.uniform(size=(4, 3, 20, 2, 2, 3)), outside=outside)

    def value(point, values):
        return table.with_values(values)(dict(zip("abcd", point, strict=True)))

    point = np.array([0.4, 0.9, 0.13, 0.7])
    expected = RegularGridInterpolator(tuple(knots.values()), np.asarray(table.values))(point)
    close(value(point, table.values), expected[0])
    check_grads(jax.jit(value), (point, table.values), order=2, modes=["fwd", "rev"], eps=1e-6)


def hypercube(face, **options):
    """Spectra on four axes from 0 to 1, which vary as `face` along the last two."""
    values = np.broadcast_to(np.array(face)[..., None], (2, 2, 2, 2, 5))
    return tx.from_grid({name: [0.0, 1.0] for name in "abxy"}, values, **options)


def test_a_spectrum_with_zero_weight_has_no_say_in_slopes(dtype):
    table = hypercube([[1.0, 7.0], [0.0, 0.0]])
    values = table.values.at[:, :, 1, 0].set(NAN).at[:, :, 1, 1].set(np.inf)

    def total(y, values, x):
        return jnp.nansum(table.with_values(values)(a=0.0, b=1.0, x=x, y=y))

    slopes = jax.jit(jax.grad(total, (0, 1)))
    along_y, by_value = slopes(0.25, values, 0.0)
    close(along_y, 5 * 6.0)
    close(by_value[0, 1, ..., 0], [[0.75, 0.25], [0, 0]])
    assert not any(map(np.any, slopes(0.25, values, 0.5)))


def test_a_spectrum_that_overflows_has_no_slope():
    table = hypercube([[1e20, 2e20], [3e20, 5e20]], outside="extrapolate")
    assert jax.grad(lambda y: table(a=0.5, b=0.5, x=1e30, y=y).sum())(0.5) == 0


def test_a_grid_has_few_leaves():
    table = tx.from_grid({"x": np.arange(5.0), "y": np.arange(50.0)}, np.ones((5, 50)))
    assert len(jax.tree.leaves(table)) <= 9  # each one slows every call
