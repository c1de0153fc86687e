from pathlib import Path

import astropy.units as u
import h5py
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import speclite.filters
from helpers import close

import tabulax as tx
from tabulax.astro import read_filters

BUNDLED = Path(speclite.filters.__file__).parent / "data/filters"
NAMES = ["sdss2010-r", "bessell-B", "lsst2023-g", "galex-fuv", "gaiadr3-G", "wise2010-W4"]
WAVELENGTH = np.geomspace(400, 4e5, 6000)
AB = 3631e-23 * 2.99792458e18


def blackbody(kelvin):
    return 1e2 * WAVELENGTH**-5 / np.expm1(1.4388e8 / WAVELENGTH / kelvin)


def bundled(names=NAMES):
    return read_filters([BUNDLED / f"{name}.ecsv" for name in names])


def by_speclite(names, flux, z):
    curves = map(speclite.filters.load_filter, names)
    return [curve.get_ab_magnitude(flux / (1 + z), WAVELENGTH * (1 + z)) for curve in curves]


@pytest.fixture
def box(tmp_path):
    (tmp_path / "box.dat").write_text("100 0\n4000 0\n4000 1\n5000 1\n")
    return read_filters(tmp_path / "box.dat", unit="Angstrom")


def test_matches_speclite(dtype):
    filters = bundled()
    assert filters.names == tuple(NAMES)
    spectra, redshifts = np.array([blackbody(8000), blackbody(30000)]), np.array([0, 0.7])
    expected = [by_speclite(NAMES, *pair) for pair in zip(spectra, redshifts, strict=True)]
    np.testing.assert_allclose(filters(WAVELENGTH, spectra, redshifts), expected, atol=2e-3, rtol=0)


@pytest.mark.slow
def test_every_shared_filter_matches_speclite(shared):
    filters = read_filters(shared / "data/curves/filters")
    assert len(filters.names) == 34
    expected = by_speclite(filters.names, blackbody(9000), 0.1)
    np.testing.assert_allclose(
        filters(WAVELENGTH, blackbody(9000), 0.1), expected, atol=2e-3, rtol=0
    )


def test_a_library_with_a_group_per_filter(shared):
    path = shared / "data/curves/filter_library.h5"
    assert len(read_filters(path).names) == 89
    filters = read_filters(path, ["2MASS/f_2MASS/Ks", "2MASS/f_2MASS/H"])
    with h5py.File(path) as file:
        curves = [(file[n]["wavelength"][:], file[n]["transmission"][:]) for n in filters.names]
    meta = {"group_name": "library", "band_name": "band"}
    expected = [
        speclite.filters.FilterResponse(x, y, meta).get_ab_magnitude(blackbody(9000), WAVELENGTH)
        for x, y in curves
    ]
    np.testing.assert_allclose(filters(WAVELENGTH, blackbody(9000)), expected, atol=2e-3, rtol=0)


@pytest.mark.slow
def test_redshift_gradient_of_a_power_law(dtype):
    filters = bundled()
    # f = wavelength**a is seen as (1 + z)**(-1 - a) f.
    slope = jax.jacrev(lambda z: filters(WAVELENGTH, 1e-10 * WAVELENGTH**-1.5, z))(0.25)
    np.testing.assert_allclose(slope, np.full(6, -2.5 * 0.5 / 1.25 / np.log(10)), rtol=1e-3)


def test_a_line_narrower_than_the_curve_s_steps_is_kept(x64, box):
    magnitude = box([3000, 4499, 4500, 4501, 6000], [0, 0, 1e-15, 0, 0])
    close(magnitude, [-2.5 * np.log10(4500e-15 / (AB * np.log(1.25)))])


@pytest.mark.slow
def test_a_filter_beyond_the_spectrum_is_nan(box):
    def magnitudes(z):
        return box([4000, 6000], [1e-15, 1e-15], z)[:, 0]

    redshifts = np.array([0, -0.1, 0.01, -0.2])
    np.testing.assert_array_equal(np.isnan(magnitudes(redshifts)), [False, False, True, True])
    slopes = jax.grad(lambda z: jnp.nansum(magnitudes(z)))(redshifts)
    close(slopes[1:], [2.5 / 0.9 / np.log(10), 0, 0])


def test_a_luminosity_does_not_overflow(dtype, box):
    # wavelength * flux is constant, so the integral is 1000 Å times it.
    magnitude = box([3000, 6000], [2e36, 1e36])
    close(magnitude, [-2.5 * np.log10(6e42 / (AB * np.log(1.25)))])


def test_a_boolean_is_no_redshift(box):
    with pytest.raises(tx.TableError, match="redshift must be numbers"):
        box([3000, 6000], [1e-15, 1e-15], True)


def test_quantities_are_converted_or_refused(box):
    flux = np.array([1e-15, 2e-15])
    watts = flux * 1e-2 * u.W / u.m**2 / u.nm
    close(box([0.3, 0.6] * u.micron, watts), box([3000, 6000], flux))
    with pytest.raises(tx.TableError, match="cannot be converted"):
        box([3000, 6000], flux * u.Jy)
    with pytest.raises(tx.TableError, match="2 wavelengths"):
        box([3000, 6000], np.ones(3))


def test_names_units_and_refusals(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("Throughput,nm\n0,500\n1,450\n0,400\n")
    filters = read_filters({"blue": path}, unit="nm")
    assert repr(filters) == "Filters('blue')"
    close(filters.curves(filter="blue", wavelength=np.array([4250, 9000])), [0.5, 0])
    with pytest.raises(tx.TableError, match="two filters are called 'a'"):
        read_filters([path, path])
    with pytest.raises(tx.TableError, match="no filter is called 'b'"):
        read_filters(path, "b")
    path.write_text("wavelength,response\n1,0\n2,0\n")
    with pytest.raises(tx.TableError, match="transmits nothing"):
        read_filters(path, unit="nm")


@pytest.mark.parametrize(("name", "first"), [("wave_nm", 20), ("wavelength (microns)", 20_000)])
def test_a_unit_in_the_column_name_is_used(name, first, tmp_path):
    (tmp_path / "band.csv").write_text(f"{name},response\n2,0\n3,1\n4,0\n")
    knots = read_filters(tmp_path / "band.csv").curves.knots("wavelength")
    np.testing.assert_allclose(np.ravel(knots)[0], first, rtol=1e-6)
