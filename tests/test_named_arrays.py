"""`NamedArray`, against xarray."""

import operator
import pickle

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import unxt
import xarray as xr
from astropy import units as u
from hypothesis import given
from hypothesis import strategies as st

import tabulax as tx

SIZES = {"c": 2, "y": 3, "x": 4}
named = tx.NamedArray.from_xarray
some_dims = st.permutations(list(SIZES)).flatmap(lambda d: st.integers(1, 3).map(lambda n: d[:n]))


def labelled(dims, seed=0):
    values = np.random.default_rng(seed).uniform(1, 2, [SIZES[d] for d in dims]).astype("f4")
    return xr.DataArray(values, {d: 60_000.001 + np.arange(SIZES[d]) for d in dims}, dims)


def tile(number=0):
    coords = {
        "c": ["g", "r" * (number + 1)],
        "y": ("y", 60_000.001 + np.arange(3.0) + number, {"units": "d"}),
        "when": ("x", np.datetime64("2020-01-01", "ns") + np.arange(4) * np.timedelta64(1, "D")),
        "sky": (("y", "x"), np.arange(12).reshape(3, 4)),
        "visit": number,
    }
    attrs = {"units": "Jy", "corner": (number, 7), "<b>": "\x1b[31m"}
    return xr.DataArray(labelled(list(SIZES), number).values, coords, list(SIZES), "flux", attrs)


def assert_same(found, expected):
    assert found.dims == expected.dims
    xr.testing.assert_allclose(found.to_xarray(), expected, rtol=1e-5, atol=1e-6)


class Image(tx.NamedArray):
    gain: jax.Array = 1.0
    camera: str = eqx.field(static=True, default="a")

    def calibrated(self):
        return self * self.gain


def test_wraps_without_a_copy():
    values = jnp.arange(6, dtype=jnp.int8).reshape(2, 3)
    x = tx.NamedArray(values, "x")
    assert x.values is values and (x.batch_shape, x.sizes) == ((2,), {"x": 3})
    assert (x + 1).dtype == jnp.int8 and x.sum().values.tolist() == [3, 12]


@given(first=some_dims, second=some_dims)
@pytest.mark.slow
def test_arithmetic_broadcasts_by_name(first, second):
    a, b = labelled(first), labelled(second, 1)
    assert_same(2 - named(a) * named(b), 2 - a * b)
    assert_same(named(a) > b, a > b)


@pytest.mark.parametrize(
    "call",
    [
        *(operator.methodcaller(n, "y") for n in ("sum", "mean", "median", "min", "max", "prod")),
        *(operator.methodcaller(n, "y") for n in ("argmin", "argmax", "cumsum", "var")),
        lambda x: x.std(("x", "c"), ddof=1),
        lambda x: (x > 1.5).any("c") & (x > 1.1).all(),
        lambda x: x.isel(c=-1, x=slice(1, None, 2), y=[2, 0]),
        lambda x: x.isel(y=np.array([True, False, True])),
        lambda x: x[0, ..., 1:],
        lambda x: x.transpose("x", ...),
        lambda x: x.transpose(),
        lambda x: np.arange(4, dtype="f4") / -abs(x),
    ],
)
def test_methods_match_xarray(call, run):
    assert_same(run(lambda x: call(x), named(tile())), call(tile()))


def test_to_and_from_xarray_whole(run):
    xr.testing.assert_identical(run(lambda x: x, named(tile())).to_xarray(), tile())
    xr.testing.assert_identical(pickle.loads(pickle.dumps(named(tile()))).to_xarray(), tile())


def test_coordinates_are_numbers_when_traced():
    labels = np.array([0, -1e-3, 60_000.25, np.inf, np.nan, 1e30])
    coords = {"x": labels, "n": ("x", np.arange(6) - 2), "odd": ("x", np.arange(6) % 2 > 0)}
    found = jax.jit(lambda x: dict(x.coords))(tx.NamedArray(jnp.ones(6), "x", coords=coords))
    np.testing.assert_allclose(found["x"], labels, 1e-7)
    assert found["n"].tolist() == [-2, -1, 0, 1, 2, 3] and found["odd"].tolist()[:2] == [
        False,
        True,
    ]
    made = jax.jit(lambda t: tx.NamedArray(t, "t", coords={"t": 2 * t}).isel(t=t.argmax()))
    assert made(jnp.array([1.0, 3.0])).coords["t"] == 6


def test_members_keep_their_attrs_and_share_a_compilation(compilations):
    tiles = [tile(0), tile(2), tile(1).assign_attrs(history="x" * 9000)]
    batch = tx.stack(map(named, tiles))
    assert batch.attrs == {"<b>": "\x1b[31m"}

    def step(x):
        return x - x.mean("c")

    for result in (step(batch), jax.vmap(step)(batch), jax.lax.map(step, batch)):
        for ours, theirs in zip(tx.unstack(result), tiles, strict=True):
            assert_same(ours, step(theirs))
            assert ours.attrs["corner"] == theirs.attrs["corner"]
    first, second = named(tile()), named(tile().assign_attrs(corner=(9, 9)))
    compiled, before = jax.jit(step), len(compilations)
    assert [compiled(x).attrs["corner"] for x in (first, second)] == [(0, 7), (9, 9)]
    assert len(compilations) == before + 1


def test_compiles_to_the_operations_of_its_plain_array():
    x = named(tile())

    def operations(function, argument):
        return [e.primitive.name for e in jax.make_jaxpr(function)(argument).eqns]

    ours = operations(lambda x: (2 * x.map(jnp.sin) + x).sum("y"), x)
    assert ours == operations(lambda x: (2 * jnp.sin(x) + x).sum(1), x.values)


def test_jax_functions_take_it():
    x = named(tile())
    for function in (jnp.sin, jnp.mean, jnp.asarray, jax.nn.relu, jax.nn.softmax, jax.nn.gelu):
        assert isinstance(function(x), jax.Array)
        np.testing.assert_array_equal(function(x), function(x.values))


def test_a_subclass_is_a_pytree_that_optax_fits():
    image = Image(
        jnp.ones(2), "x", {"n": 1}, coords={"x": [0.5, 1]}, gain=jnp.array(3.0), camera="b"
    )
    result = jax.jit(Image.calibrated)(image).isel(x=0)
    assert (type(result), result.camera, float(result)) == (Image, "b", 3)
    optimiser = optax.sgd(1.0)
    gradient = eqx.filter_grad(lambda x: x.calibrated().sum().values)(image)
    updates, _ = optimiser.update(gradient, optimiser.init(eqx.filter(image, eqx.is_inexact_array)))
    moved = eqx.apply_updates(image, updates)
    assert (moved.values.tolist(), moved.gain, moved.attrs) == ([-2, -2], 1, {"n": 1})
    assert "NamedArray" in repr(jax.tree.map(lambda _: None, named(tile())))


@pytest.mark.parametrize(
    ("call", "unit"),
    [
        (lambda x: (x + x - 1).mean(), "K"),
        (lambda x: (-2 * x / 3 * (x > 0).map(jnp.asarray)).std(), "K"),
        (lambda x: x * x, None),
        (lambda x: 1 / x, None),
        (lambda x: x**2, None),
        (lambda x: x * (x * x), None),
        (lambda x: x * u.Quantity(2, "s"), None),
        (lambda x: x.var(), None),
        (lambda x: x > 0, None),
        (lambda x: x.map(jnp.log), None),
        (lambda x: 2 * x.map(jnp.log10, unit="dex(K)"), None),
        (lambda x: x.to("mK"), "mK"),
    ],
)
def test_a_result_has_no_false_unit(call, unit, lenient):
    assert jax.jit(call)(tx.NamedArray([1.0, 2] * u.K, "x")).unit == unit


def test_a_table_converts_units_and_broadcasts_by_name(run):
    values = np.array([1.0, 2])[:, None] * [1, 2]
    table = tx.from_grid({"E": [1, 2] * u.keV, "m": [1, 2]}, values, units={"values": "Jy"})
    E = tx.NamedArray(jnp.array([1000, 1500, 2000]), "E", {"n": 1}, "eV", {"E": [7, 8, 9]})
    m = tx.NamedArray(jnp.array([1.0, 1.5]), "star")

    def compute(table, E, m, quantity):
        found = table(E=E, m=m)
        return found, table.at(m=m)(E), table.at(m=m).invert(found), table(E=quantity, m=1)

    found, in_steps, back, plain = run(compute, table, E, m, unxt.Quantity(1500.0, "eV"))
    expected = np.outer([1, 1.5, 2], [1, 1.5])
    assert (found.dims, found.unit, found.attrs) == (("E", "star"), "Jy", {"n": 1})
    assert found.coords["E"].tolist() == [7, 8, 9] and back.unit == "keV" and plain == 1.5
    np.testing.assert_allclose(found, expected)
    np.testing.assert_allclose(in_steps.transpose("E", "star"), expected)
    np.testing.assert_allclose(back.transpose("E", "star"), expected / [1, 1.5], 1e-6)
    with pytest.raises(tx.TableError, match="cannot be converted to 'keV'"):
        run(lambda E: table(E=E, m=1), E.map(jnp.asarray, unit="K"))


def test_a_table_from_xarray_keeps_the_names_of_its_vectors(tmp_path):
    array = xr.DataArray(np.arange(48.0).reshape(2, 2, 3, 4), dims=("s", *SIZES), name="flux")
    tx.save(tx.from_xarray(array), tmp_path / "t.h5")
    table = tx.load(tmp_path / "t.h5")
    assert "c: 2, y: 3, x: 4" in repr(table)
    for again in (table, tx.from_xarray(table.to_xarray())):
        assert again.to_xarray()["flux"].dims == array.dims
    found = table(s=tx.NamedArray(jnp.array([0.5]), "n"))
    assert_same(found.isel(n=0), array.mean("s"))


@pytest.mark.parametrize("suffix", ["h5", "zarr", "fits"])
def test_saves_and_loads(suffix, tmp_path):
    batch = tx.stack([named(tile(0)), named(tile(1))])
    typed = [tx.NamedArray(jnp.array([1, 0]).astype(t), "x") for t in "?bFe"]
    typed += [tx.NamedArray(jnp.ones((), jnp.bfloat16), (), coords={"id": np.bytes_(b"\xff")})]
    for number, array in enumerate([batch, *typed]):
        tx.save(array, tmp_path / f"{number}.{suffix}")
        assert eqx.tree_equal(tx.load(tmp_path / f"{number}.{suffix}"), array)


def test_prints_users_text_as_text():
    x = named(tile())
    assert "float32[2, 3, 4] Jy" in repr(x) and "2020-01-04" in repr(x)
    assert "&lt;b&gt;" in x._repr_html_() and "\x1b" not in repr(x) + x._repr_html_()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: x + x.to("mJy"), "unlike units"),
        (lambda x: x < u.Quantity(1, "K"), "unlike units"),
        (lambda x: x + x.isel(x=slice(1)), "the sizes 4 and 1"),
        (lambda x: x + np.ones(3), "do not broadcast"),
        (lambda x: x.mean("z"), "'z' is unknown"),
        (lambda x: x.isel(c=2), "has size 2"),
        (lambda x: x.transpose("x"), "needs all"),
        (lambda x: x.map(jnp.sum), "keep the shape"),
        (lambda x: tx.stack([x, x * x]), "units differ"),
        (lambda x: tx.stack([x, x]).to_xarray(), "unstack"),
        (lambda x: tx.NamedArray(x.values, ("a", "a")), "distinct"),
        (lambda x: tx.NamedArray(x.values, "x", coords={"x": [1, 2]}), "needs \\(4,\\)"),
        (lambda x: tx.NamedArray([1e60], "x"), "overflows"),
        (lambda x: tx.save(Image(x.values, x.dims), "never.h5"), "cannot hold the fields"),
    ],
)
def test_refusals(call, words):
    with pytest.raises(tx.TableError, match=words):
        call(named(tile()))


def test_named_indices_pick_points_as_in_xarray(run):
    values = np.random.default_rng(0).random((2, 3, 4), np.float32)
    theirs = xr.DataArray(values, {"x": ("x", [1, 2, 3, 5], {"units": "deg"})}, ("c", "y", "x"))
    rows, columns = xr.DataArray([0, 2], {"p": [7, 8]}), xr.DataArray([3, -2], dims="p")
    ours = tx.NamedArray.from_xarray(theirs)
    for indices in [{"x": theirs.argmax("x")}, {"y": rows, "x": columns}, {"c": rows // 2}]:
        named = jax.tree.map(tx.NamedArray.from_xarray, indices)
        xr.testing.assert_identical(
            run(tx.NamedArray.isel, ours, named).to_xarray(), theirs.isel(indices)
        )
    batch = tx.stack([ours, -ours])
    np.testing.assert_array_equal(batch.isel(x=batch.argmax("x")), batch.max("x"))
    for index in (True, tx.NamedArray(np.ones(4, bool), "y"), tx.NamedArray(np.array([4]), "p")):
        with pytest.raises(tx.TableError):
            ours.isel(x=index)


def test_a_sum_with_a_lost_unit_has_none():
    energy = tx.NamedArray(jnp.array([1.0, 2.0]), "c", unit="keV")
    assert (energy * energy + energy).unit is None and (energy + 1).unit == "keV"


def test_a_coordinate_brings_its_own_unit():
    a, b = (
        tx.NamedArray.from_xarray(xr.DataArray([1.0, 2], {"x": ("x", [0, 1], {"units": unit})}))
        for unit in ("deg", "s")
    )
    assert (a.mean("x") + b).to_xarray().x.attrs == {"units": "s"}


def test_dates_are_not_rounded():
    with pytest.raises(tx.TableError, match="subtract an offset"):
        tx.NamedArray(2459000 + np.array([0.01, 0.02, 0.03]), "t")


def test_a_gradient_takes_part_in_arithmetic():
    x = tx.NamedArray(jnp.array([1.0, 2.0]), "x", {"run": 1}, coords={"x": [5, 6]})
    stepped = x - 0.25 * eqx.filter_grad(lambda v: jnp.sum(v.values**2))(x)
    assert stepped.values.tolist() == [0.5, 1] and stepped.attrs == {"run": 1}


def test_a_scalar_is_formatted_as_its_number():
    x = tx.NamedArray(jnp.array([[1.0, 2.0]]), ("y", "x"))
    assert f"{x.mean(...):.2f}" == "1.50"
