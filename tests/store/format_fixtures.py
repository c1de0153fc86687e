"""Writes one saved file of every kind, and the numbers that each gave, into a zip archive.

Run it once for each new format version, from the tests folder:
`PYTHONPATH=.:astro python store/format_fixtures.py store/format_2`. Old archives are never remade.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import apec_files
import jax
import numpy as np
import test_saved_models as models
import xarray
from astropy import units as u
from table_kinds import KINDS

import tabulax as tx

EDGES = np.array([1.0, 1.5, 2.0])
IN_EVERY_FORMAT = ("log", "labels", "holes", "scattered", "stack", "response", "plasma")


def plasma(folder):
    return tx.astro.read_apec(*apec_files.write(folder))


def absorption(folder):
    return tx.astro.Absorption(tx.from_grid({"energy": [0.5, 1.2, 3]}, [4.0, 2.0, 0.5]))


def observation(folder):
    spectrum = tx.astro.Spectrum([9, 16, 4], exposure=10.0)
    return tx.astro.Observation(spectrum, [1, 2, 3], [[0.5, 0.5, 0], [0, 0.25, 0.75]])


# How to make each model, and a call that depends on all that it holds.
MODELS = {
    "response": (models.response, lambda m: (m(np.array([1.0, 3.0])), m.channels, m.e_max)),
    "spectrum": (models.spectrum, lambda m: (m.predict(np.ones(3)), m.counts, m.errors)),
    "table model": (models.table, lambda m: m(EDGES, [0.5, 2.0], redshift=0.1)),
    "table model without a grid": (models.table_without_a_grid, lambda m: m(EDGES, [2.0])),
    "tracks": (models.tracks, lambda m: m(mass=1.5, eep=1.5)),
    "filters": (models.filters, lambda m: m(np.array([3e3, 6e3]), np.array([1e-16, 2e-16]))),
    "absorption": (absorption, lambda m: m(EDGES, 0.3, 0.1)),
    "binned absorption": (lambda folder: absorption(folder).binned(EDGES), lambda m: m(0.3)),
    "observation": (observation, lambda m: (m(np.ones(len(m.edges) - 1)), m.spectrum.counts)),
    "plasma": (plasma, lambda m: m(EDGES, 0.7, 0.3, 0.01)),
    "binned plasma": (lambda folder: plasma(folder).binned(EDGES), lambda m: m(0.7, 0.3)),
}


def tiles():
    coords = {"band": ["g", "r"], "x": [1.5, 2.5, 4] * u.deg, "night": np.datetime64("2020-01-02")}
    values = np.arange(6).reshape(2, 3) * (1 + 2j)
    tiles = (tx.NamedArray(k * values, ("band", "x"), {"tile": k}, "Jy", coords) for k in (1, 2))
    return tx.stack(tiles)


def named_vectors():
    spectra = xarray.DataArray(np.ones((2, 3)), {"kT": [1.0, 2]}, ("kT", "channel"), "flux")
    return tx.from_xarray(spectra, ["kT"])


# What must come back bit for bit.
EXACT = KINDS | {"named arrays": tiles, "named vectors": named_vectors}


def answers(name, model):
    return [np.asarray(leaf).tolist() for leaf in jax.tree.leaves(MODELS[name][1](model))]


def write(folder):
    made = {name: make() for name, make in EXACT.items()}
    for name, (make, _) in MODELS.items():
        with tempfile.TemporaryDirectory() as sources:
            made[name] = make(Path(sources))
    for name, thing in made.items():
        for suffix in ("h5", "zarr", "fits") if name in IN_EVERY_FORMAT else ("h5",):
            tx.save(thing, folder / f"{name}.{suffix}")
    found = {name: answers(name, made[name]) for name in MODELS}
    (folder / "answers.json").write_text(json.dumps(found))


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    with tempfile.TemporaryDirectory() as scratch:
        write(Path(scratch))
        shutil.make_archive(sys.argv[1], "zip", scratch)
