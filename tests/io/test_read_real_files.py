"""The tables that docs/reading.md builds from real files, against an independent read."""

import contextlib
import gzip
import re
from pathlib import Path

import h5py
import jax
import numpy as np
import pytest
import xarray as xr
from astropy.io import fits
from astropy.table import Table
from file_samples import as_lists

import tabulax as tx

PAGE = Path(__file__).parents[2] / "docs" / "reading.md"


@pytest.fixture(scope="module")
def page(shared):
    names = {}
    three_times = pytest.warns(tx.TableWarning, match="'(energy|M_ini)' has the knot .* three")
    with contextlib.chdir(shared / "data"), jax.enable_x64(True), three_times:
        for block in re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL):
            exec(block, names)
    return names


@pytest.fixture(autouse=True)
def among_the_files(shared, monkeypatch, x64):
    monkeypatch.chdir(shared / "data")


def assert_same(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-300, equal_nan=False)


def assert_rows(table, rows):
    """`rows` holds (outer coordinates, knots, values). Checked between each pair of knots."""
    points, expected = [], []
    for outer, knots, values in rows:
        knots, values = np.asarray(knots, float), np.asarray(values, float)
        wide = np.diff(knots) > 1e-6 * np.abs(knots[1:])
        points += [(*outer, x) for x in ((knots[1:] + knots[:-1]) / 2)[wide]]
        expected.append(((values[1:] + values[:-1]) / 2)[wide])
    at = {name: np.array(x) for name, x in zip(table.axes, zip(*points, strict=True), strict=True)}
    assert_same(table(at), np.concatenate(expected))


def test_phabs(page):
    data = fits.getdata("curves/xsect_phabs_angr.fits")
    assert_rows(page["phabs"], [((), data["ENERGY"], data["SIGMA"])])
    assert page["phabs"].units == {"energy": "keV", "sigma": "cm^2"}
    assert_same(page["soft"](energy=0.5), page["phabs"](energy=0.5))


def test_claret(page):
    data = fits.getdata("grids/claret2017_table25.fits")
    found = page["claret"]({name: data[name].astype(float) for name in page["claret"].axes})
    assert sorted(found) == sorted(data.names[4:])
    for name, values in found.items():
        assert_same(values, data[name])


def test_rauch(page):
    with fits.open("grids/stellib_Rauch.grid.fits") as (image, nodes):
        at = {name: nodes.data[name].astype(float) for name in page["rauch"].axes}
        assert_same(page["rauch"](at), image.data[:-1])


def test_cloudy(page):
    with h5py.File("grids/CloudyData_noUVB.h5") as file:
        rates = file["CoolingRates/Primordial/Cooling"]
        density, temperature = (rates.attrs[k].astype(float) for k in ("Parameter1", "Temperature"))
        found = page["cooling"](hden=density[:, None], Temperature=temperature[None, :])
        assert_same(found, rates[:])
    everything = tx.read("grids/CloudyData_noUVB.h5", ["hden", "Temperature"])
    assert sorted(everything.values) == ["MMW", "Metals/Cooling", "Primordial/Cooling"]


def test_filter_library(page):
    labels = page["library"].knots("filter")
    assert len(labels) == 89
    with h5py.File("curves/filter_library.h5") as file:
        curves = [file[label] for label in labels]
        rows = [((n,), c["wavelength"][:], c["transmission"][:]) for n, c in enumerate(curves)]
    assert_rows(page["library"], rows)


def test_filters(page):
    labels = page["filters"].knots("band")
    curves = [Table.read(f"curves/filters/{label}.ecsv") for label in labels]
    rows = [((n,), c["wavelength"].to("AA").value, c["response"]) for n, c in enumerate(curves)]
    assert len(rows) == 34
    assert_rows(page["filters"], rows)


def test_nist(page):
    curves = [np.loadtxt(f"curves/nist/z{z:02}.csv", delimiter=",").T for z in range(1, 93)]
    rows = [((z,), curve[0], curve[1]) for z, curve in enumerate(curves, 1)]
    assert_rows(page["nist"].with_options(scale={"energy": "linear", "mu/rho": "linear"}), rows)


@pytest.mark.slow
def test_apec_continuum(page):
    with fits.open("apec/apec_v3.0.9_coco.fits.gz") as hdus:
        rows = [
            ((float(kT), int(z)), energy[:count], continuum[:count])
            for kT, hdu in zip(hdus[1].data["kT"], hdus[2:], strict=True)
            for z, count, energy, continuum in zip(
                *(hdu.data[name] for name in ("Z", "N_Cont", "E_Cont", "Continuum")), strict=True
            )
        ]
    assert_rows(page["continuum"], rows)


def test_white_dwarf_tracks(page):
    tracks = [np.loadtxt(path).T for path in Path("tracks/wd_basti10").iterdir()]
    assert_rows(page["tracks"]["log(Teff)"], [((t[1, 0],), t[0], t[2]) for t in tracks])


def blocks_of(path, sign):
    """Each block's setting and records, split at a pattern that holds the setting."""
    opener = gzip.open if path.endswith(".gz") else open
    with opener(path, "rt") as file:
        _, *pieces = re.split(sign, file.read())
    for setting, block in zip(pieces[::2], pieces[1::2], strict=True):
        lines = [line for line in block.splitlines()[1:] if re.match(r"\s*\d", line)]
        yield float(setting), np.loadtxt(lines).T


def test_isochrones_as_they_are_published(page):
    data = np.loadtxt("isochrones/parsec_cmd27.dat.gz")
    data = data[np.append(np.diff(data[:, 2]) != 0, True)]  # the right side of each jump
    assert_same(page["parsec"]({"log(age/yr)": data[:, 1], "M_ini": data[:, 2]})["V"], data[:, 10])
    blocks = list(blocks_of("isochrones/dartmouth.iso.gz", r"#AGE=\s*(\S+)"))
    assert_rows(page["dartmouth"]["sdss_g"], [((age,), b[0], b[6]) for age, b in blocks])
    assert len(blocks) == 37 and page["dartmouth"].attrs["[Fe/H]"] == -0.1
    blocks = blocks_of("isochrones/BHAC15_iso.2mass.txt", r"t \(Gyr\) =\s*(\S+)")
    assert_rows(page["bhac"]["Mk"], [((age,), b[0], b[8]) for age, b in blocks])
    files = {age: f"isochrones/{age}z132y264p00o0d0e0.isc_gaia-dr3-new" for age in (30, 300, 3000)}
    rows = [((age,), *np.loadtxt(file)[:, [0, 4]].T) for age, file in files.items()]
    assert_rows(page["basti"]["G"], rows)
    assert (page["bhac"].units["t"], page["basti"].units["Age"]) == ("Gyr", "Myr")


def test_nsatmos(page):
    with fits.open("grids/nsatmos.fits.gz") as (_, info, flux):
        at = {
            name: flux.data[name].astype(float)[:, None] for name in ("TEMP", "GRAVITY", "MUCRIT")
        }
        found = page["nsatmos"](at, ENERGY=info.data["ENERGY"].astype(float))
        assert_same(found, np.stack(flux.data["FLUX"]))


def test_a_log_linear_spectrum(page):
    flux, header = fits.getdata("curves/UM669_nF.fits", header=True)
    wavelength = 10 ** (header["CRVAL1"] + header["CDELT1"] * np.arange(len(flux)))
    assert_same(page["quasar"].knots("axis1"), wavelength)
    assert_same(page["quasar"].values, flux)


def test_equations_of_state(page):
    T, logP, logrho = np.loadtxt("eos/H_SCAN.txt.gz", skiprows=1)[:, :3].T
    np.testing.assert_array_equal(page["hydrogen"](T=T, logP=logP), logrho)
    assert page["hydrogen"].units == {"T": "K", "logP": "dex(GPa)", "logrho": "dex(g/cm^3)"}
    cd21 = tx.read_columns("eos/CD21_HHe.txt.gz", skip=16, names=["u", "P", "c", "s"])
    assert_same(cd21["P"], np.loadtxt("eos/CD21_HHe.txt.gz", skiprows=16)[:, 1])


@pytest.mark.parametrize(
    ("name", "skip", "column", "position"),
    [("mesa.history", 6, "star_age", 2), ("BaSTI_isoc_z0.0200.dat.gz", 0, "Mini", 1)],
)
def test_other_text(name, skip, column, position):
    expected = np.loadtxt(f"tracks/{name}", skiprows=skip)[:, position]
    assert_same(tx.read_columns(f"tracks/{name}")[column], expected)


def test_every_container_gives_its_columns(page):
    assert len(page["columns"]) == len(list(Path("containers").iterdir()))
    for name, columns in page["columns"].items():
        if name.endswith("hdf5"):
            with h5py.File(f"containers/{name}") as file:
                assert {k: as_lists(v) for k, v in columns.items()} == {
                    k: as_lists(v[:]) for k, v in file.items()
                }
            continue
        engine = "zarr" if "zarr" in name else "h5netcdf" if "_cr-" in name else "scipy"
        with xr.open_dataset(f"containers/{name}", engine=engine, decode_times=False) as data:
            column = next(k for k in ("humidity", "q", "lon") if k in data)
            np.testing.assert_equal(as_lists(columns[column]), as_lists(cf_rows(data, column)))


def cf_rows(data, column):
    values = data[column].values
    for marker in data.variables.values():
        if marker.attrs.get("sample_dimension") == data[column].dims[0]:
            return np.split(values, np.cumsum(marker.values))[:-1]
    for marker in data.variables.values():
        if "instance_dimension" in marker.attrs:
            count = data.sizes[marker.attrs["instance_dimension"]]
            return [values[marker.values == row] for row in range(count)]
    if "time" in data and data.time.ndim == 2:
        return [row[~np.isnan(times)] for row, times in zip(values, data.time.values, strict=True)]
    return values
