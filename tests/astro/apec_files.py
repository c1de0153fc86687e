"""Small APEC files, and the spectrum that they should give, in plain NumPy."""

from functools import cache

import numpy as np
from astropy.io import fits
from scipy.special import ndtr

KT = np.float32([0.5, 1, 2, 4])
MASS = {1: 1.00794, 8: 15.9994, 11: 22.9898, 26: 55.845}
KINDS = ("N_Cont", "E_Cont", "Continuum"), ("N_Pseudo", "E_Pseudo", "Pseudo")


@cache
def contents():
    """For each temperature: curves by element, which end at different energies, and lines."""
    rng, nodes = np.random.default_rng(0), []

    def curve(count):
        knots = np.sort(rng.uniform(0.1, 12, count))
        return np.float32(knots), np.float32(1e-17 * rng.lognormal(size=count))

    for count in (40, 25, 0, 3):
        curves = {z: (curve(9 + z), curve(z - 1)) for z in MASS}
        wavelength = np.float32(12.39841974 / rng.uniform(0.2, 11, count))
        strength = np.float32(1e-17 * rng.lognormal(size=count))
        nodes.append((curves, (wavelength, strength, rng.choice(list(MASS), count))))
    return nodes


def _coco(curves, variable):
    columns = {"Z": ("J", list(curves)), "rmJ": ("J", [0] * len(curves))}
    for kind, (counter, *names) in enumerate(KINDS):
        columns[counter] = "J", [len(pair[kind][0]) for pair in curves.values()]
        for part, name in enumerate(names):
            rows = [pair[kind][part] for pair in curves.values()]
            padded = [np.pad(row, (0, 40 - len(row))) for row in rows]
            columns[name] = ("PE()", rows) if variable else ("40E", padded)
    return columns


def write(folder, nodes=None, variable=False, suffix="", kT=KT):
    nodes = nodes or contents()
    names = {"Lambda": "E", "Epsilon": "E", "Element": "J"}
    tables = {
        "coco": [_coco(curves, variable) for curves, _ in nodes],
        "line": [
            {name: (names[name], data) for name, data in zip(names, lines, strict=True)}
            for _, lines in nodes
        ],
    }
    for kind, each in tables.items():
        hdus = [fits.PrimaryHDU()]
        for name, table in [("PARAMETERS", {"kT": ("E", kT)}), *(("EMISSIVITY", t) for t in each)]:
            columns = [fits.Column(key, form, array=data) for key, (form, data) in table.items()]
            hdus.append(fits.BinTableHDU.from_columns(columns, name=name))
        fits.HDUList(hdus).writeto(folder / f"{kind}.fits{suffix}", overwrite=True)
    return [folder / f"{kind}.fits{suffix}" for kind in tables]


def integrals(x, y, edges):
    sums = np.zeros(len(edges) - 1)
    for k in range(len(x) - 1):
        cut = np.clip(edges, float(x[k]), float(x[k + 1]))
        sums += np.diff(cut) * np.interp((cut[1:] + cut[:-1]) / 2, x, y)
    return sums


def _element(node, z, edges, velocity):
    curves, (wavelength, strength, element) = contents()[node]
    flux = sum(integrals(*curve, edges) for curve in curves[z])
    energy = 12.39841974 / wavelength[element == z].astype(float)
    strength = strength[element == z].astype(float)
    if velocity is None:
        return flux + np.histogram(energy, edges, weights=strength)[0] * 1.0
    thermal = float(KT[node]) * 1.602176634e-9 / (MASS[z] * 1.66053907e-24) / 1e10
    sigma = energy * np.sqrt(thermal + velocity**2) / 299792.458
    return flux + np.diff(ndtr((edges[:, None] - energy) / sigma), axis=0) @ strength


def spectrum(edges, kT, abundance, redshift=0.0, velocity=None, log=False):
    node = min(np.searchsorted(KT, kT, side="right") - 1, len(KT) - 2)
    scale = np.log if log else np.asarray
    low, high = scale(KT[node : node + 2].astype(float))
    t, total = (scale(kT) - low) / (high - low), 0
    for z in MASS:
        a, b = (_element(n, z, edges * (1 + redshift), velocity) for n in (node, node + 1))
        flux = (a + 1e-40) ** (1 - t) * (b + 1e-40) ** t - 1e-40 if log else a + t * (b - a)
        total += flux * (abundance[z - 1] if np.ndim(abundance) else abundance ** (z in (8, 26)))
    return 1e14 * total / (1 + redshift)
