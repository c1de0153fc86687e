"""Arithmetic on `Ragged` and `Padded`, against Awkward and NumPy."""

import operator

import awkward as ak
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from astropy import units as u
from hypothesis import given
from hypothesis import strategies as st

import tabulax as tx

ROWS = [[3.0, 1.0, 2.0], [], [5.0], [-1.0, 4.0, 4.0, 0.5], []]
PER_ROW = np.array([1.0, 2, 3, 4, 5])


@pytest.fixture(params=[tx.Ragged, tx.Padded])
def make(request):
    """Packs rows at a fixed capacity, with NaN in the padding."""

    def pack(rows, width=5):
        lengths = np.array([len(row) for row in rows])
        flat = np.concatenate([np.asarray(row, float) for row in rows])
        values = np.full((len(rows), width), np.nan)
        if request.param is tx.Padded:
            mask = np.arange(width) < lengths[:, None]
            values[mask] = flat
            return tx.Padded(jnp.asarray(values), jnp.asarray(mask))
        values.reshape(-1)[: len(flat)] = flat
        return tx.Ragged(jnp.asarray(values.ravel()), jnp.asarray(np.append(0, lengths.cumsum())))

    return pack


def assert_rows(found, expected, rtol=1e-5):
    expected = [np.asarray(row) for row in expected]
    assert found.lengths.tolist() == [len(row) for row in expected]
    for ours, theirs in zip(found.to_list(), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol, rtol)


@pytest.mark.slow
def test_operators_broadcast_as_in_awkward(make, run):
    def compute(r, s, w):
        results = [2 - r, r * w, w / r, r % 2, r // s, abs(-r) ** s, r + s, (r > 1) & ~(r == s)]
        return [*results, (r <= w) | (r != 4), (r < s) ^ (r >= 3)]

    other = [[x / 2 + 1 for x in row] for row in ROWS]
    found = run(compute, make(ROWS), tx.Ragged.from_list(other), PER_ROW)
    for ours, theirs in zip(found, compute(ak.Array(ROWS), ak.Array(other), PER_ROW), strict=True):
        assert_rows(ours, theirs)


@pytest.mark.slow
@pytest.mark.parametrize("width", [5, 300])
@given(seed=st.integers(0, 1000))
def test_reductions_match_awkward(make, width, seed):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(0, width + 1, 7) * (rng.random(7) > 0.2)
    rows = [rng.choice([-1.25, -1, 0.75, 1, 1.125], n) for n in lengths]
    found, awkward = _every_reduction(make(rows, width)), ak.Array(rows)
    for name in ("sum", "prod", "mean", "var", "std", "min", "max", "argmin", "argmax"):
        with np.errstate(all="ignore"):
            expected = ak.fill_none(
                getattr(ak, name)(awkward, axis=1), -1 if "arg" in name else np.nan
            )
        np.testing.assert_allclose(found[name], expected, 1e-4, 1e-5, err_msg=name)
    assert found["any"].tolist() == ak.any(awkward > 1, 1).tolist()
    assert found["all"].tolist() == ak.all(awkward > -1, 1).tolist()
    assert_rows(found["cumsum"], map(np.cumsum, rows))
    assert_rows(found["sort"], ak.sort(awkward))
    assert_rows(found["mask"], awkward[awkward > 0])
    assert_rows(found["slice"], awkward[:, 1:-1:2])
    np.testing.assert_array_equal(found["last"], [row[-1] if len(row) else np.nan for row in rows])


@jax.jit
def _every_reduction(r):
    names = "sum prod mean var std min max argmin argmax cumsum sort".split()  # noqa: SIM905
    found = {name: getattr(r, name)() for name in names}
    found |= {"any": (r > 1).any(), "all": (r > -1).all()}
    return found | {"mask": r[r > 0], "slice": r[:, 1:-1:2], "last": r[:, -1]}


@pytest.mark.slow
def test_padding_reaches_no_gradient(make):
    def loss(r, w, a):
        z = (r * w).map(lambda x: a * jnp.log(x * x))
        terms = z.sum() + r.prod() + r.cumsum().sort()[r > 0].sum()
        return terms.sum() + jnp.nansum(r.max() + r.std() + r[:, 0])

    def plain(rows, w, a):
        total = 0
        for row, weight in zip(rows, w, strict=True):
            total += (a * jnp.log((row * weight) ** 2)).sum() + row.prod()
            total += jnp.where(row > 0, jnp.sort(row.cumsum()), 0).sum()
            if len(row):
                total += row.max() + row[0] + (row.std() if len(row) > 1 else 0)
        return total

    r, w = make(ROWS), jnp.asarray(PER_ROW)
    found = eqx.filter_jit(eqx.filter_grad(lambda x: loss(*x)))((r, w, jnp.array(2.0)))
    expected = jax.jit(jax.grad(plain, (0, 1, 2)))([jnp.array(row) for row in ROWS], w, 2.0)
    assert_rows(eqx.combine(found[0], r), expected[0])
    assert np.isfinite(found[0].values).all() and not found[0].values[np.isnan(r.values)].any()
    np.testing.assert_allclose(np.hstack(found[1:]), np.hstack(expected[1:]), 1e-5)


def test_optax_fits_a_container(make):
    r = make(ROWS).map(jnp.zeros_like)
    optimiser = optax.sgd(0.5)
    gradient = eqx.filter_grad(lambda r: ((r - make(ROWS)) ** 2).sum().sum())(r)
    updates, _ = optimiser.update(gradient, optimiser.init(eqx.filter(r, eqx.is_inexact_array)))
    assert_rows(eqx.apply_updates(r, updates), ROWS)


def test_other_lengths_are_refused_or_nan(make):
    r, s = make([[1, 2], [3], [4, 5]]), make([[1], [2, 3], [4, 5]])
    with pytest.raises(tx.TableError, match="row 0 has 2 elements in one container and 1"):
        r + s
    assert_rows(jax.jit(operator.add)(r, s), [[np.nan] * 2, [np.nan], [8, 10]])
    assert_rows(jax.jit(lambda r, s: r[s > 4])(r, s), [[np.nan] * 2, [np.nan], [5]])
    assert_rows(jax.jit(operator.lt)(r, s), [[], [], []])


def test_a_running_sum_keeps_the_precision_of_its_row():
    rows = [np.full(1001, 1e20), np.full(20_000, 0.1), [np.nan], np.full(3, 1e-20)]
    found = tx.Ragged.from_list(rows).cumsum().to_list()
    for ours, row in zip(found, rows, strict=True):
        np.testing.assert_allclose(ours, np.cumsum(row), 1e-6)


def test_vectors_and_integers():
    rows = [np.array([[3, 1], [2, 5], [0, 4]]), np.zeros((0, 2), int), np.array([[7, 6]])]
    r = tx.Ragged.from_list(rows)
    assert_rows(r * np.array([1, 2, 3]), [row * k for k, row in enumerate(rows, 1)])
    assert_rows(r.sort(), [np.sort(row, 0) for row in rows])
    assert r.cumsum().values.dtype == np.int32 and r.argmax().tolist() == [[0, 1], [-1, -1], [0, 0]]
    np.testing.assert_allclose(
        r.var(ddof=1), [np.var(rows[0], 0, ddof=1), *[[np.nan] * 2] * 2], 1e-6
    )
    assert r[[0, 2], [-1, 0]].tolist() == [[0, 4], [7, 6]] and r[0, 1].dtype == np.int32


def test_containers_with_no_elements(make):
    for r in (tx.Ragged.from_list([[], []]), tx.Padded.from_list([[], []]), make([[], []])):
        assert_rows(((r - r.mean()) / r.std()).cumsum().sort()[r > 0], [[], []])
        assert r.prod().tolist() == [1, 1] and r.argmin().tolist() == [-1, -1]
        assert np.isnan(r[:, 0]).all()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda r: r + np.ones(8), "an entry for each of 5 rows"),
        (lambda r: r + r[:2], "5 rows cannot be paired with 2"),
        (lambda r: r * u.Quantity(2, "m"), "drop the unit"),
        (lambda r: r.map(jnp.sum), "a result for each"),
        (lambda r: r[r], "boolean"),
        (lambda r: bool(r > 0), "truth value"),
        (lambda r: tx.Ragged.from_list([2.46e6 + np.arange(9) / 24]) - 2.46e6, "cannot tell"),
    ],
)
def test_refusals(call, words):
    with pytest.raises(tx.TableError, match=words):
        call(tx.Ragged.from_list(ROWS))


@pytest.mark.slow
def test_ragged_queries(make, run):
    table = tx.from_grid(
        {"m": [1, 5], "x": [-1, 5]}, {"a": [[-1, 5], [-5, 25]], "b": np.ones((2, 2))}
    )

    def compute(table, r, m):
        line = tx.interp(r, [-1.0, 5.0], [-2.0, 10.0])
        view = table.at(m=m)
        found = table(m=m, x=r)["a"]
        return found, view(r)["a"], view.invert("a", found), table.contains(m=m, x=r + 1), line

    first, second, back, inside, line = run(compute, table, make(ROWS), jnp.asarray(PER_ROW))
    for found in (first, second):
        assert_rows(found, ak.Array(ROWS) * PER_ROW)
    assert_rows(back, ROWS)
    assert_rows(inside, ak.Array(ROWS) <= 4)
    assert_rows(line, ak.Array(ROWS) * 2)
    gradient = jax.grad(lambda m: table["a"](m=m, x=make(ROWS)).sum().sum())(jnp.asarray(PER_ROW))
    np.testing.assert_allclose(gradient, list(map(sum, ROWS)), 1e-5)


def test_ragged_queries_with_units_labels_and_their_own_rows():
    table = tx.from_grid({"band": ["g", "r"], "t": [0, 2] * u.d}, [[0, 2], [0, 20]])
    times = tx.Ragged.from_list([[12, 24] * u.h, [36] * u.h])
    assert_rows(table(band=["r", "g"], t=times), [[5, 10], [1.5]])
    xp, fp = tx.Ragged.from_list([[0, 1], [0, 2]]), tx.Ragged.from_list([[0, 10], [0, 2]])
    assert_rows(tx.interp(tx.Ragged.from_list([[0.5], [1, 2]]), xp, fp), [[5], [1, 2]])
    with pytest.raises(tx.TableError, match="is ragged"):
        table.at(t=times)


@pytest.mark.parametrize("kind", [tx.Ragged, tx.Padded])
def test_similar_containers_share_a_compilation(kind, compilations):
    every = [[np.arange(n, dtype=float), [1.0, 2.0], []] for n in (9, 12, 14)]
    padded = [tx.pad(kind.from_list(rows)) for rows in every]
    standardised, before = jax.jit(lambda r: r - r.mean()), len(compilations)
    found = list(map(standardised, padded))
    assert len(compilations) == before + 1
    for ours, rows in zip(found, every, strict=True):
        assert_rows(ours, [rows[0] - rows[0].mean(), [-0.5, 0.5], []])
    assert tx.pad(padded[0], rows=5).lengths.tolist() == [9, 2, 0, 0, 0]


def test_a_traced_mask_of_rows_is_not_read_as_their_numbers():
    with pytest.raises(tx.TableError, match="whole numbers"):
        jax.jit(lambda r: r[r.lengths > 0, 0])(tx.Ragged.from_list([[3.0, 1], [7.0]]))


def test_an_empty_row_does_not_hide_that_lengths_differ():
    a, b = tx.Ragged.from_list([[1.0, 2], []]), tx.Ragged.from_list([[1.0, 2], [4.0]])
    assert np.isnan(jax.jit(lambda a, b: (a + b).sum().sum())(a, b))


def test_what_float32_cannot_hold():
    dates = tx.Ragged.from_list([2459000 + np.array([0.1, 1.3, 2.6, 5.05])])
    with pytest.raises(tx.TableError, match="subtract an offset"):
        dates - 2459000.0
    first = jax.jit(lambda r: r[:, 0])(tx.Ragged.from_list([[16777217, 3], [5]]))
    np.testing.assert_array_equal(first, [np.nan, 5])
    rows = [[1e-20, 2e-20, 4e-20], [1e30, 3e30]]
    np.testing.assert_allclose(tx.Ragged.from_list(rows).std(), list(map(np.std, rows)), 1e-6)
    assert tx.Ragged.from_list([np.full(5000, 100, np.float16)]).mean()[0] == 100
