"""The APEC plasma model on the whole of AtomDB 3.0.9, against XSPEC on the same files."""

import atexit
import gzip
import importlib.util
import itertools
import shutil
import tempfile
import time
from functools import cache
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import tabulax as tx
from benchmarks.harness import Result, race, seconds

FOLDER = Path(__file__).resolve().parents[2] / "shared/data/apec"
FILES = [FOLDER / f"apec_v3.0.9_{kind}.fits.gz" for kind in ("coco", "line")]
COARSE, FINE = "3,000 log bins", "30,000 even bins"
GRIDS = {COARSE: np.geomspace(0.3, 10, 3001), FINE: np.linspace(0.3, 15.3, 30_001)}
# kT, abundance, redshift and velocity. Each call moves them a little, so nothing can be cached.
START = np.array([1.0, 0.3, 0.05, 200.0])


def lacks(peer=True):
    if not FILES[0].exists():
        print(f"skipped: the APEC benchmarks need AtomDB in {FOLDER}")
    elif peer and importlib.util.find_spec("xspectrampoline") is None:
        print("skipped: the comparison with XSPEC needs the xspectrampoline package")
    else:
        return False
    return True


@cache
def plasma():
    return tx.astro.read_apec(*FILES)


@cache
def xspec_library():
    import xspectrampoline

    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    for path in FILES:
        (folder / path.stem).write_bytes(gzip.decompress(path.read_bytes()))
    library = xspectrampoline.get_libraries()
    library.lib_xs_functions.FPMSTR(b"APECROOT", bytes(folder / "apec_v3.0.9"))
    return library


def xspec(name, edges):
    model = xspec_library().get_model(f"C_{name}")
    flux, errors = np.zeros((2, len(edges) - 1))

    def evaluate(parameters):
        model(edges, parameters, flux, errors)
        return flux

    return evaluate


def moving(call, start):
    steps = itertools.cycle([start * (1 + 1e-4 * k) for k in range(101)])
    return lambda: call(next(steps))


def value_and_gradient(spectrum):
    """Of a statistic, with respect to every parameter. The spectrum comes back as well."""

    def statistic(parameters, *arguments):
        flux = spectrum(parameters, *arguments)
        return jnp.sum(flux**2), flux

    return jax.jit(jax.value_and_grad(statistic, has_aux=True))


def traced_edges():
    return value_and_gradient(lambda x, model, edges: model(edges, *x))


def against_xspec(work, ours, name, edges, start, target, calls=1):
    theirs = xspec(name, edges)
    tolerance = 1e-3 if name == "bapec" else 1e-9
    np.testing.assert_allclose(ours(start)[0][1], theirs(start), rtol=tolerance)
    shifts = 1 + 1e-5 * np.eye(calls, len(start), -1)
    differences = moving(lambda x: [theirs(x * shift) for shift in shifts], start)
    times = race({"ours": moving(ours, start), "theirs": differences})
    peer = "XSPEC's value alone" if calls == 1 else "XSPEC's five calls for finite differences"
    return Result(f"{work}, value and gradient", peer, times["ours"], times["theirs"], target)


def on_any_edges(name, grid, start, target, calls=1):
    step, model, edges = traced_edges(), plasma(), jnp.asarray(GRIDS[grid])
    work = f"{name}, {grid}, traced edges"
    return against_xspec(
        work, lambda x: step(x, model, edges), name, GRIDS[grid], start, target, calls
    )


def bench_sharp():
    if not lacks():
        yield on_any_edges("apec", COARSE, START[:3], 2)
        yield on_any_edges("apec", FINE, START[:3], 3)


def bench_broadened():
    if not lacks():
        for grid in GRIDS:
            yield on_any_edges("bapec", grid, START, 3, calls=5)


def bench_fixed_edges():
    if lacks():
        return
    binned = plasma().binned(GRIDS[COARSE], redshift=START[2])
    step = value_and_gradient(lambda x, model: model(x[0], x[1]))
    work = f"apec, {COARSE}, fixed edges"
    yield against_xspec(work, lambda x: step(x, binned), "apec", GRIDS[COARSE], START[:3], 30)


def bench_budgets():
    if lacks(peer=False):
        return
    plasma.cache_clear()
    yield Result("Reading AtomDB 3.0.9, gzipped", "budget", seconds(plasma), 10, 1, at_most=True)
    held = sum(leaf.nbytes for leaf in jax.tree.leaves(plasma())) / 1e6
    yield Result("The APEC model in memory", "budget", held, 250, 1, at_most=True, unit="MB")
    for name, start in {"apec": START[:3], "bapec": START}.items():
        jax.clear_caches()
        began = time.perf_counter()
        traced_edges().lower(start, plasma(), GRIDS[COARSE]).compile()
        took = time.perf_counter() - began
        yield Result(f"Compiling the gradient of {name}", "budget", took, 5, 1, at_most=True)
