"""The memory that a lookup in a mapped table takes. Linux only, since it reads /proc."""

import os
import subprocess
import sys
import tempfile
from itertools import pairwise
from pathlib import Path

import jax
import numpy as np

import tabulax as tx
from benchmarks.harness import Result
from tabulax._core.host_table import HostTable
from tabulax._core.knot_axis import HostKnots
from tabulax._core.pack import pack
from tabulax._core.table_data import Column, Metadata
from tabulax._kernels.methods import AxisOptions

ROWS, KNOTS, QUERIES = 4096, 2**16, 10_000  # 1 GiB each of knots and values, in float32


def write(path):
    """Ragged rows on the plane `row + x`, which linear interpolation gives back."""
    lengths = KNOTS + np.where(np.arange(ROWS) % 2, 7, -7)
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    x, values = np.empty((2, offsets[-1]), np.float32)
    for row, (start, stop) in enumerate(pairwise(offsets)):
        x[start:stop] = np.linspace(0, 1000, stop - start)
        values[start:stop] = row + x[start:stop]
    # The builders would index the knots, which takes several times their memory and is not saved.
    rows = HostKnots("row", AxisOptions(), np.arange(ROWS, dtype=np.float32), 0.0)
    axes = rows, HostKnots("x", AxisOptions(), x, 0.0, lengths)
    contents = HostTable(axes, (values,), Metadata((Column("value"),), single_array=True))
    tx.save(tx.Table(pack(contents, mapped=True)), path)


def anonymous_bytes():
    status = Path("/proc/self/status").read_text().split()
    return 1024 * int(status[status.index("RssAnon:") + 1])


def look_up(path):
    """Print what loading, compiling and looking up add to a process that has started JAX."""
    row, x = np.random.default_rng(0).uniform(0, [ROWS - 1, 1000], (QUERIES, 2)).T
    jax.jit(lambda a: a + 1)(x).block_until_ready()
    before = anonymous_bytes()
    table = tx.load(path, mmap=True)
    found = np.asarray(jax.jit(lambda t, row, x: t(row=row, x=x))(table, row, x))
    added = anonymous_bytes() - before
    np.testing.assert_allclose(found, row + x, rtol=1e-5)
    print(added)


def in_new_process(function, path):
    code = f"import sys, {__name__} as m; m.{function.__name__}(sys.argv[1])"
    settings = {**os.environ, "JAX_ENABLE_X64": "0", "JAX_PLATFORMS": "cpu"}
    return subprocess.check_output([sys.executable, "-c", code, path], env=settings, text=True)


def bench_mapped_lookup():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "large.h5")
        in_new_process(write, path)
        added = int(in_new_process(look_up, path))
        work = (
            f"Anonymous memory to map a {path.stat().st_size / 1e9:.1f} GB table and look up in it"
        )
        yield Result(work, "a budget", added / 1e6, 100, 1, at_most=True, unit="MB")
