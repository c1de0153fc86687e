"""Variable-length FITS rows into a `Ragged`."""

import tempfile
import tracemalloc
from pathlib import Path

import numpy as np

import tabulax as tx
from benchmarks.harness import Result, race

ROWS = 100_000


def write_rows(path, count, shuffled=False):
    """Rows of 1 to 99 float32, in the heap in order (as astropy writes them) or scattered."""
    from astropy.io import fits

    rng = np.random.default_rng(0)
    lengths = rng.integers(1, 100, count)
    heap = rng.random(lengths.sum(), np.float32).astype(">f4")
    descriptors = np.stack([lengths, 4 * (np.cumsum(lengths) - lengths)], axis=1).astype(">i4")
    descriptors = rng.permutation(descriptors) if shuffled else descriptors
    header = fits.Header({"XTENSION": "BINTABLE", "BITPIX": 8, "NAXIS": 2, "NAXIS1": 8})
    header.update(NAXIS2=count, PCOUNT=heap.nbytes, GCOUNT=1, TFIELDS=1)
    header.update(TTYPE1="flux", TFORM1="PE(99)")
    data = descriptors.tobytes() + heap.tobytes()
    head = fits.PrimaryHDU().header.tostring() + header.tostring()
    path.write_bytes(head.encode() + data + bytes(-len(data) % 2880))
    return path


def through_astropy(path):
    from astropy.io import fits

    with fits.open(path) as hdus:
        rows = hdus[1].data["flux"]
        offsets = np.concatenate([[0], np.cumsum([len(row) for row in rows])])
        return tx.Ragged(np.concatenate(rows, dtype=np.float32), offsets)


def ours(path):
    return tx.read_columns(path)["flux"]


def bench_fits_rows():
    with tempfile.TemporaryDirectory() as folder:
        for order, shuffled in (("in order", False), ("scattered", True)):
            path = write_rows(Path(folder, order), ROWS, shuffled)
            found, expected = ours(path), through_astropy(path)
            np.testing.assert_array_equal(found.values, expected.values)
            np.testing.assert_array_equal(found.offsets, expected.offsets)
            calls = {"ours": lambda p=path: ours(p), "astropy": lambda p=path: through_astropy(p)}
            times = race(calls, rounds=3)
            work = f"Read 100,000 variable-length FITS rows, {order} in the heap"
            yield Result(work, "astropy's per-row arrays", times["ours"], times["astropy"], 15)


def bench_fits_scaling():
    with tempfile.TemporaryDirectory() as folder:
        small, large = (write_rows(Path(folder, str(n)), n) for n in (ROWS, 10 * ROWS))
        times = race({"small": lambda: ours(small), "large": lambda: ours(large)})
        work = "Read 1,000,000 variable-length FITS rows"
        yield Result(work, "100,000 rows", times["large"], times["small"], 12, at_most=True)


def bench_fits_memory():
    with tempfile.TemporaryDirectory() as folder:
        path = write_rows(Path(folder, "rows"), ROWS, shuffled=True)
        ours(path)
        tracemalloc.start()
        rows = ours(path)
        allocated = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        # The file is mapped, which tracemalloc does not see.
        peak, data = allocated + path.stat().st_size, rows.values.nbytes
        work = "Peak memory to read 100,000 FITS rows, the mapped file included"
        yield Result(work, "the data", peak / 1e6, data / 1e6, 3, at_most=True, unit="MB")
