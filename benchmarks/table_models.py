"""One point of a table model: four parameters, and a spectrum of 3,000 bins at each node."""

import tempfile
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.interpolate import RegularGridInterpolator

import tabulax as tx
from benchmarks.harness import against_fastest, race

SHAPE, BINS = (10, 8, 6, 5), 3000
WORK = "A 4-parameter, 3,000-bin table at one point, value and gradient"


def write(path, knots, edges, spectra):
    from astropy.io import fits
    from astropy.table import Table

    listed = {"NAME": list(knots), "NUMBVALS": SHAPE, "METHOD": [0] * 4, "DELTA": [0.1] * 4}
    listed |= {name: [1.0] * 4 for name in ("INITIAL", "MINIMUM", "BOTTOM")}
    listed |= {name: [2.0] * 4 for name in ("TOP", "MAXIMUM")}
    listed["VALUE"] = [np.pad(row, (0, max(SHAPE) - len(row))) for row in knots.values()]
    tables = {
        "PARAMETERS": listed,
        "ENERGIES": {"ENERG_LO": edges[:-1], "ENERG_HI": edges[1:]},
        "SPECTRA": {"INTPSPEC": spectra.reshape(-1, BINS)},
    }
    hdus = [fits.BinTableHDU(Table(columns), name=name) for name, columns in tables.items()]
    fits.HDUList([fits.PrimaryHDU(header=fits.Header({"ADDMODEL": True})), *hdus]).writeto(path)


def statistic(spectrum, point, *arguments):
    compiled = jax.jit(jax.value_and_grad(lambda *given: jnp.sum(spectrum(*given) ** 2)))
    return partial(compiled, point, *arguments)


def compared(work, ours, theirs, peer, target):
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-8), ours(), theirs())
    return against_fastest(work, race({"ours": ours, peer: theirs}), target)


def interpolated(point, knots, spectra):
    return RegularGridInterpolator(knots, spectra)(point[None])[0]


def interpolated_and_rebinned(point, knots, spectra, own, edges):
    running = jnp.cumulative_sum(interpolated(point, knots, spectra), include_initial=True)
    return jnp.diff(jnp.interp(edges, own, running))


def bench_one_point():
    rng = np.random.default_rng(0)
    knots = {name: np.geomspace(1, 2, count) for name, count in zip("abcd", SHAPE, strict=True)}
    own, spectra = np.geomspace(0.1, 20, BINS + 1), rng.uniform(size=(*SHAPE, BINS))
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder) / "grid.mod", knots, own, spectra)
        model = tx.astro.read_table_model(Path(folder) / "grid.mod")
    point = jnp.array([1.3, 1.55, 1.1, 1.85])
    grid = jax.device_put((tuple(knots.values()), spectra))
    peer, theirs = "RegularGridInterpolator", statistic(interpolated, point, *grid)

    table = tx.from_grid(knots, spectra)
    ours = statistic(lambda p, t: t(dict(zip(t.axes, p, strict=True))), point, table)
    yield compared(WORK, ours, theirs, peer, 2)

    edges = jnp.geomspace(0.3, 10, BINS + 1)
    ours = statistic(lambda p, m, e: m(e, p), point, model, edges)
    theirs = statistic(interpolated_and_rebinned, point, *grid, model.edges, edges)
    yield compared(f"{WORK}, rebinned", ours, theirs, f"{peer} and a running sum", None)
