"""The models are made from arrays, and subclassed, without a file."""

import astropy.units as u
import jax
import numpy as np
import pytest
from helpers import close
from scipy import sparse

import tabulax as tx
from tabulax.astro import BinnedPlasma, Filters, Plasma, Response, Spectrum, TableModel

EDGES = np.array([1.0, 2, 4, 5])
MATRIX = np.array([[0.5, 0.5], [0, 1], [0.25, 0]])
FLUX = np.array([1.0, 10, 100])


def spectra():
    return tx.from_grid({"kT": [1, 3]}, [[4.0, 2, 0], [8, 6, 2]], units={"kT": "keV"})


def weights():
    return tx.from_grid({"kT": [1, 2]}, np.eye(2))


@pytest.mark.parametrize("kind", [np.asarray, np.ndarray.tolist, sparse.csr_array])
def test_a_response(kind):
    response = Response(1000 * EDGES * u.eV, kind(MATRIX), area=[1, 2, 3] * u.m**2, e_min=[1, 3])
    close(response(FLUX), (FLUX * [1e4, 2e4, 3e4]) @ MATRIX)
    close(response.edges, EDGES)
    close([response.channels, response.e_min, response.e_max], [[0, 1], [1, 3], [np.nan] * 2])


def test_a_spectrum():
    spectrum = Spectrum(
        [9, 16], 0.1 * u.ks, background_counts=[4, 0], background_scale=0.5, grouping=[1, -1, 1]
    )
    close(spectrum.predict(FLUX), [1100, 10000])
    close(
        [spectrum.errors, spectrum.background, spectrum.background_errors], [[3, 4], [2, 0], [1, 0]]
    )
    close(spectrum.correction, [0, 0])


def test_a_table_model():
    model = TableModel(EDGES, spectra())
    close(model([1.0, 3, 5], [2 * u.keV]), [6 + 2, 2 + 1])
    assert (model.initial, model.units) == ({"kT": 2}, {"kT": "keV"})


def spectra_in(unit):
    return tx.from_grid({"kT": [1, 3]}, np.ones((2, 3)) * u.Unit(unit))


def grey(energy_unit, unit):
    sigma = tx.from_grid({"energy": np.array([0.1, 10]) * energy_unit}, np.ones(2) * unit)
    return tx.astro.Absorption(sigma)


def test_tables_that_state_the_right_units():
    for unit in ("ph / (cm2 s)", "1 / (s cm2)"):
        close(TableModel(EDGES, spectra_in(unit))(EDGES, [2.0]), np.ones(3))
    close(grey(u.keV, u.Unit("1e-22 cm2"))([1.0, 2], nH=1.0), [np.exp(-1)])
    close(tx.astro.BinnedAbsorption([0], [1e-22] * u.cm**2, [1.0])(nH=1.0), [np.exp(-1)])


def test_an_additional_parameter():
    terms = tx.from_grid({"p": [0, 2]}, [[[0.0], [1]], [[2], [3]]])
    model = TableModel([1, 2], terms, "exponential", additional=["q"], names=["q", "p"])
    close(model([1.0, 2], [0.5, 1.0]), [np.exp(-(1 + 0.5 * 2))])


def test_filters():
    filters = Filters({"box": ([400, 500] * u.nm, [1, 1])})
    # For a flat wavelength * flux, the band's mean is in closed form.
    ratio = 1e-10 * 1000 / (3631e-23 * 2.99792458e18 * np.log(1.25))
    close(filters([3000.0, 6000], 1e-10 / np.array([3000, 6000])), [-2.5 * np.log10(ratio)])


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: Response(EDGES, MATRIX.T), r"shape \(3, channels\)"),
        (lambda: Response(EDGES[::-1], MATRIX), "non-decreasing"),
        (lambda: Response(EDGES, MATRIX * np.nan), "finite"),
        (lambda: jax.grad(lambda a: Response(EDGES, MATRIX, area=a))(1.0), "area cannot be traced"),
        (lambda: TableModel(EDGES, spectra_in("ph / (m2 s)")), "must be in cm-2 s-1"),
        (lambda: TableModel(EDGES, spectra_in("cm2"), "exponential"), "must be in no unit"),
        (lambda: grey(u.keV, u.cm**2), "must be in 1e-22 cm2"),
        (lambda: grey(u.eV, 1), "must be in keV"),
        (
            lambda: tx.astro.Observation(Spectrum([9, 16], 1.0), EDGES, MATRIX, poisson=False),
            "poisson must be a pair",
        ),
        (lambda: Response(EDGES, MATRIX, area=[1, 2]), "area must be one number or 3"),
        (lambda: Spectrum([1, 2], 0), "exposure must be positive"),
        (lambda: Spectrum([1, 2], 1, groups=[0, 2]), "from 0 to 1"),
        (lambda: Spectrum([1, 2], 1, background_counts=[1, 2]), "given together"),
        (lambda: TableModel(EDGES[1:], spectra()), r"shape \(2,\)"),
        (lambda: TableModel(EDGES, spectra(), "sum"), "kind must be"),
        (lambda: TableModel(EDGES, spectra(), names=["T"]), "names must list"),
        (lambda: Filters({"box": ([4000, 5000], [1])}), "a response for each"),
        (lambda: Filters({}), "one or more"),
        (lambda: Plasma(spectra(), spectra(), weights()), "continuum must be a table over"),
        (lambda: BinnedPlasma(EDGES, np.ones((2, 3)), weights()), r"shape \(2, 30, 3\)"),
    ],
)
def test_bad_arguments(make, complaint):
    with pytest.raises(tx.TableError, match=complaint):
        make()


def test_a_subclass_with_a_field_of_its_own(tmp_path):
    class Scaled(Response):
        gain: jax.Array

        def __init__(self, gain):
            super().__init__(EDGES, MATRIX)
            self.gain = jax.numpy.asarray(gain)

        def __call__(self, flux):
            return self.gain * super().__call__(flux)

    close(jax.jit(lambda response: response(FLUX))(Scaled(2.0)), 2 * FLUX @ MATRIX)
