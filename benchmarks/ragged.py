"""Lookups in ragged rows, and what their first call costs."""

import jax
import jax.numpy as jnp
import numpy as np

import tabulax as tx
from benchmarks.harness import Result, against_fastest, bound, check, first_call, race

QUERIES = 1_000_000
SPACINGS = {
    "uneven": lambda rng, n: rng.random(n),
    "log-spaced": lambda rng, n: np.geomspace(1e-6, 1, n + 2)[1:-1],
    # Nine knots in ten lie in a hundredth of the range.
    "clustered": lambda rng, n: np.where(
        rng.random(n) < 0.9, rng.uniform(0.1, 0.89) + 0.01 * rng.random(n), rng.random(n)
    ),
}


def make_rows(count, spacing="uneven"):
    """Rows on 0..1, with lengths log-uniform in 8..4,096."""
    rng = np.random.default_rng(0)
    lengths = np.exp(rng.uniform(np.log(8), np.log(4096), count)).astype(int)
    xs = [np.concatenate([[0], np.sort(SPACINGS[spacing](rng, n - 2)), [1]]) for n in lengths]
    return xs, [np.sin(20 * x + row) for row, x in enumerate(xs)]


def make_table(xs, ys):
    columns = {"row": np.arange(len(xs)), "x": xs, "y": ys}
    return tx.from_columns(columns, ["row", "x"], "y", method={"row": "exact"})


def random_queries(rows):
    rng = np.random.default_rng(1)
    return rng.integers(0, rows, QUERIES).astype(np.int32), rng.random(QUERIES)


def ours(table, row, x):
    return table(row=row, x=x)


def joined(xs, ys):
    """The rows shifted apart and joined into one, for `jnp.interp`."""
    shifted = np.concatenate([x + 2 * row for row, x in enumerate(xs)])
    return jax.device_put((shifted, np.concatenate(ys)))


def shifted_interp(rows, row, x):
    return jnp.interp(x + 2 * row, *rows)


def numba_bisection():
    import numba

    numba.set_num_threads(min(2, numba.config.NUMBA_NUM_THREADS))

    @numba.njit(parallel=True)
    def interpolate(knots, values, offsets, row, x):
        result = np.empty(len(x))
        for q in numba.prange(len(x)):
            low, high = offsets[row[q]], offsets[row[q] + 1] - 1
            while high - low > 1:
                middle = (low + high) >> 1
                if knots[middle] <= x[q]:
                    low = middle
                else:
                    high = middle
            t = (x[q] - knots[low]) / (knots[high] - knots[low])
            result[q] = values[low] + t * (values[high] - values[low])
        return result

    return interpolate


def bench_random_queries():
    xs, ys = make_rows(1500)
    table, (row, x), bisect = make_table(xs, ys), random_queries(1500), numba_bisection()
    flat = np.concatenate(xs), np.concatenate(ys), np.cumsum([0, *map(len, xs)])
    contenders = {
        "ours": bound(ours, table, row, x),
        "jnp.interp on joined rows": bound(shifted_interp, joined(xs, ys), row, x),
        "numba bisection": lambda: bisect(*flat, row, x),
    }
    yield against_fastest("1e6 ragged queries", race(check(contenders)), 2)

    def gather(knots, values, index):
        return knots[index] + knots[index + 1] + values[index] + values[index + 1]

    index = np.random.default_rng(2).integers(0, len(flat[0]) - 1, QUERIES).astype(np.int32)
    times = race({"ours": contenders["ours"], "gather": bound(gather, *flat[:2], index)})
    peer = "a plain gather of two knots and two values"
    yield Result("1e6 ragged queries", peer, times["ours"], times["gather"], None, at_most=True)


def bench_shared_points():
    xs, ys = make_rows(1500)
    x, width = np.linspace(0, 1, 1000), max(map(len, xs))
    padded = [np.array([np.pad(r, (0, width - len(r)), "edge") for r in rows]) for rows in (xs, ys)]
    contenders = {
        "ours": bound(ours, make_table(xs, ys), np.arange(1500)[:, None], x),
        "np.interp loop": lambda: np.array(
            [np.interp(x, *row) for row in zip(xs, ys, strict=True)]
        ),
        "vmap(jnp.interp) on padded rows": bound(jax.vmap(jnp.interp, (None, 0, 0)), x, *padded),
    }
    yield against_fastest("1,500 ragged rows on 1,000 shared points", race(check(contenders)), 2)


def bench_gradient():
    def with_gradient(function):
        return jax.value_and_grad(lambda x, table, row: function(table, row, x).sum())

    xs, ys = make_rows(1500)
    row, x = random_queries(1500)
    contenders = {
        "ours": bound(with_gradient(ours), x, make_table(xs, ys), row),
        "jnp.interp on joined rows": bound(with_gradient(shifted_interp), x, joined(xs, ys), row),
    }
    # Shifting a row rounds its knots, and so the peer's slopes.
    times = race(check(contenders, atol=1e-3))
    yield against_fastest("1e6 ragged queries, value and gradient", times, 2)


def bench_spacings():
    row, x = random_queries(1500)
    contenders = {}
    for spacing in SPACINGS:
        xs, ys = make_rows(1500, spacing)
        contenders[spacing] = bound(ours, make_table(xs, ys), row, x)
        np.testing.assert_allclose(
            contenders[spacing](), shifted_interp(joined(xs, ys), row, x), atol=1e-9
        )
    times = race(contenders)
    for spacing in ("log-spaced", "clustered"):
        work = f"1e6 ragged queries, {spacing} knots"
        yield Result(
            work, "ours, evenly scattered knots", times[spacing], times["uneven"], 1.5, at_most=True
        )


def bench_scalar_in_scan():
    xs, ys = make_rows(1500)
    row = int(np.argmax([len(x) for x in xs]))
    points = np.random.default_rng(1).random(10_000)

    def scanned(lookup):
        def run(tables, points):
            return jax.lax.scan(lambda total, x: (total + lookup(tables, x), None), 0.0, points)[0]

        return run

    contenders = {
        "ours": bound(scanned(lambda t, x: t[0](row=t[1], x=x)), (make_table(xs, ys), row), points),
        "jnp.interp on that row": bound(
            scanned(lambda t, x: jnp.interp(x, *t)), (xs[row], ys[row]), points
        ),
    }
    yield against_fastest("10,000 scalar lookups in scan", race(check(contenders)), 1)


def bench_first_call():
    def on_every_row(table, x):
        return table(row=table.knots("row")[:, None], x=x)

    def list_of_arrays(xs, ys, x):
        return jnp.stack([jnp.interp(x, *row) for row in zip(xs, ys, strict=True)])

    x, rows = np.linspace(0, 1, 100), {count: make_rows(count) for count in (30, 300, 30_000)}
    first_call(jnp.sin, x)  # the backend's own start is nobody's
    tables = {count: make_table(*rows[count]) for count in rows}
    samples = [first_call(on_every_row, tables[300], x) for _ in range(5)]
    theirs, expected = first_call(list_of_arrays, *rows[300], x)
    np.testing.assert_allclose(samples[0][1], expected, atol=1e-12)
    median = np.median([time for time, _ in samples])
    yield Result("First call, 300 rows", "a list of arrays under jit", median, theirs, 30)

    queries = np.arange(100) % 30, x
    few, many = np.median(
        [
            [first_call(ours, tables[count], *queries)[0] for count in (30, 30_000)]
            for _ in range(5)
        ],
        axis=0,
    )
    yield Result("First call, 30,000 rows", "ours, 30 rows", many, few, 1.5, at_most=True)
