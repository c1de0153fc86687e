"""`max_bytes` bounds the memory that a read takes, whether it ends in a table or in a refusal."""

import tracemalloc
from contextlib import suppress

import h5py
import numpy as np
import pytest
import xarray as xr
from astropy.io import fits
from file_samples import write_h5

import tabulax as tx
from tabulax._io import guards
from tabulax._io.formats import arrays

SLACK = 2**19
LENGTHS = np.random.default_rng(0).integers(250, 501, 600)
OFFSETS, M = np.r_[0, np.cumsum(LENGTHS)], np.arange(600.0)
X = np.tile(np.arange(1.0, 501), (600, 1))
PADDING = np.arange(500) >= LENGTHS[:, None]
FLAT = X[~PADDING]


def packed(path):
    write_h5(path, m=M, x=X[0], y=X.astype("i1"))
    with h5py.File(path, "a") as file:
        file["y"].attrs.update(scale_factor=0.5, add_offset=2.0, _FillValue=7)


def image(path):
    hdu = fits.PrimaryHDU(X.astype("i2"))
    hdu.header.update(BSCALE=0.5, BLANK=7, CTYPE1="x", CTYPE2="m", CRVAL1=0, CRVAL2=0, EXTNAME="y")
    hdu.writeto(path)


def indexed(path):
    order = np.random.default_rng(1).permutation(len(FLAT))
    index = "obs", np.repeat(np.arange(600), LENGTHS)[order], {"instance_dimension": "m"}
    flat = "obs", FLAT[order].astype("f4")
    xr.Dataset({"x": flat, "y": flat, "index": index}, {"m": M}).to_netcdf(path)


def groups(path):
    with h5py.File(path, "w") as file:
        for m in range(6):
            group = file.create_group(f"track{m}")
            group["x"], group["y"], group.attrs["m"] = np.arange(5e4), np.arange(5e4), m


WRITERS = {
    "packed": packed,
    "image": image,
    "indexed": indexed,
    "groups": groups,
    "NaN padding": lambda path: write_h5(path, m=M, x=np.where(PADDING, np.nan, X), y=X),
    "counts": lambda path: write_h5(path, m=M, x=np.where(PADDING, 0, X), y=X, npts=LENGTHS),
    "starts": lambda path: write_h5(
        path, m=M, x=FLAT, y=FLAT, starts=OFFSETS[-2::-1], counts=LENGTHS[::-1]
    ),
}
READERS = {
    "columns": tx.read_columns,
    "table": lambda path, **limit: tx.read(path, ["m", "x"], "y", **limit),
    "part": lambda path, **limit: tx.read(path, ["m", "x"], "y", select={"m": (1, 550)}, **limit),
}


def peak_of(read, path, max_bytes):
    tracemalloc.start()
    try:
        with suppress(guards.TooBig):
            read(path, max_bytes=max_bytes)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_a_read_stays_within_its_limit(write, read, tmp_path, monkeypatch, x64):
    # The allowance for working memory is scaled down with the files.
    monkeypatch.setattr(guards, "_SLACK", SLACK // 4)
    monkeypatch.setattr(arrays, "BLOCK_BYTES", SLACK // 8)
    write(tmp_path / "a")
    read(tmp_path / "a", max_bytes=1e8)
    needed = peak_of(read, tmp_path / "a", 1e8)
    for limit in needed * np.array([0.2, 0.4, 0.6, 0.8]):
        assert peak_of(read, tmp_path / "a", limit) < limit + SLACK
