import astropy.units as u
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from astropy.io import fits
from helpers import close
from ogip_files import ebounds, hdu, write
from scipy.optimize import least_squares

import tabulax as tx
from tabulax.astro import read_response, read_spectrum

COUNTS = np.array([1, 2, 4, 8, 16, 32])
GROUPING = ("I", [1, -1, 1, -1, -1, 0])


@pytest.fixture
def pha(tmp_path):
    def make(name="a.pha", extra=(), columns=None, **keywords):
        columns = {"CHANNEL": ("J", np.arange(1, 7)), "COUNTS": ("J", COUNTS), **(columns or {})}
        columns = {key: spec for key, spec in columns.items() if spec}
        keywords = {"EXPOSURE": 10.0, "POISSERR": True, "BACKFILE": "NONE", **keywords}
        return write(tmp_path / name, hdu("SPECTRUM", columns, **keywords), *extra)

    return make


def test_sherpas_fit_of_3c273(shared, x64):
    spectrum = read_spectrum(shared / "data/responses/chandra_3c273/3c273.pi", energy=(0.1, 6))
    response = read_response(spectrum.attrs["RESPFILE"], spectrum.attrs["ANCRFILE"])
    cross_section = tx.read(
        shared / "data/curves/xsect_phabs_angr.fits", "ENERGY", "SIGMA", outside="clamp"
    )
    edges = response.edges
    absorbed = jnp.exp(-0.07 * cross_section((edges[1:] + edges[:-1]) / 2))

    def gehrels(counts):
        return 1 + jnp.sqrt(counts + 0.75)

    sigma = jnp.hypot(
        gehrels(spectrum.counts), spectrum.background_scale * gehrels(spectrum.background_counts)
    )

    def residuals(point):
        index, norm = point
        flux = 1e-4 * norm * jnp.diff(edges ** (1 - index)) / (1 - index) * absorbed
        return (spectrum.predict(response(flux)) + spectrum.background - spectrum.counts) / sigma

    fit = least_squares(jax.jit(residuals), [1.5, 1.0], jax.jit(jax.jacfwd(residuals)))
    assert len(fit.fun) == 44
    # With this cross-section table, and then Sherpa's published figures with its own.
    np.testing.assert_allclose([2 * fit.cost, *fit.x], [37.53, 2.149, 2.225], rtol=3e-4)
    np.testing.assert_allclose([2 * fit.cost, *fit.x], [37.91, 2.159, 2.248], rtol=0.011)


def test_xmm_columns_outrank_keywords(shared):
    folder = shared / "data/responses/xmm_pn_ngc7793"
    spectrum = read_spectrum(folder / "PN_spectrum_grp20.fits")
    source = fits.getdata(folder / "PN_spectrum_grp20.fits", "SPECTRUM")
    other = fits.getdata(folder / "PNbackground_spectrum.fits", "SPECTRUM")
    good = source["QUALITY"] == 0
    assert not good.all() and spectrum.counts.min() >= 20
    close(spectrum.counts.sum(), source["COUNTS"][good].sum(), ulps=0)
    close(spectrum.background.sum(), other["COUNTS"][good].sum() * 2010100 / 6866200)


def test_fermi_type_two_with_a_background_of_rates(shared):
    source, other = (
        shared / f"data/responses/fermi_gbm/bn090217206_n6_{name}"
        for name in ("srcspectra.pha", "bkgspectra.bak")
    )
    spectrum = read_spectrum(source, background=other)
    row, rates = fits.getdata(source, "SPECTRUM")[0], fits.getdata(other, "SPECTRUM")[0]
    close(spectrum.counts, row["COUNTS"])
    close(spectrum.background, rates["RATE"] * row["EXPOSURE"])
    close(spectrum.e_max, fits.getdata(source, "EBOUNDS")["E_MAX"])


def test_grouping_and_quality(pha, dtype, run):
    path = pha(columns={"GROUPING": GROUPING, "QUALITY": ("I", [0, 0, 0, 5, 0, 2])}, AREASCAL=0.5)
    spectrum = read_spectrum(path)
    close(spectrum.counts, [3, 20])
    close(spectrum.errors, np.sqrt([3, 20]))
    close(spectrum.background, [0, 0])
    rate = np.array([[1, 2, 3, np.nan, 5, 6]] * 2)
    close(run(lambda s, r: s.predict(r), spectrum, rate), [[15, 40]] * 2)
    close(jax.grad(lambda r: spectrum.predict(r).sum())(rate[0]), [5, 5, 5, 0, 5, 0])
    close(read_spectrum(path, quality=(0, 2)).counts, [3, 20, 32])
    close(read_spectrum(path, group=False).counts, [1, 2, 4, 16])


def test_energy_keeps_whole_groups_that_touch_it(pha):
    path = pha(columns={"GROUPING": GROUPING}, extra=[ebounds(6)])
    for energy, counts in [
        ((1.5, 2.5), [3, 28]),
        ((2, 5), [28]),
        ((4500 * u.eV, None), [28, 32]),
        ([0, 500] * u.eV, [3]),
    ]:
        close(read_spectrum(path, energy=energy).counts, counts)
    spectrum = read_spectrum(path, energy=(2, None))
    close([spectrum.e_min, spectrum.e_max], [[2, 5], [5, 6]])
    with pytest.raises(tx.TableError, match="no channel is left"):
        read_spectrum(path, energy=(7, 8))
    with pytest.raises(tx.TableError, match="pass response="):
        read_spectrum(pha(), energy=(1, 2))
    with pytest.raises(tx.TableError, match="6 channels, but the response has 5"):
        read_spectrum(pha(extra=[ebounds(5)]))


def test_background_is_scaled_channel_by_channel(pha):
    columns = {"BACKSCAL": ("E", [1, 2, 4, 4, 4, 8]), "COUNTS": ("J", [2, 4, 1, 1, 2, 0])}
    pha("b.pha", columns=columns, EXPOSURE=20.0, AREASCAL=0.5)
    spectrum = read_spectrum(pha(columns={"GROUPING": GROUPING}, BACKFILE="b.pha", BACKSCAL=2))
    close(spectrum.background, [8, 2, 0])
    close(spectrum.background_counts, [6, 4, 0])
    close(spectrum.background_scale, [8 / 6, 0.5, 0.25])
    close(spectrum.background_errors, np.sqrt([12, 1, 0]))


def test_channels_that_the_background_flags_are_left_out(pha):
    other = pha("b.pha", columns={"QUALITY": ("I", [0, 5, 0, 2, 0, 1])})
    path = pha(columns={"GROUPING": GROUPING, "QUALITY": ("I", [0, 0, 0, 0, 0, 5])})
    with pytest.warns(tx.TableWarning, match=r"2 channels .*b\.pha: add \[2, 5\]"):
        spectrum = read_spectrum(path, background=other)
    close([spectrum.counts, spectrum.background], [[1, 20]] * 2)
    assert spectrum.quality.tolist() == [0, 5, 0, 2, 0, 5]
    close(read_spectrum(path, background=other, quality=(0, 1, 2, 5)).counts, [3, 28, 32])
    with pytest.raises(tx.TableError, match="does not have the same channels"):
        read_spectrum(path, background=pha("c.pha", DETCHANS=7))


def test_a_lost_background_warns(pha):
    path = pha(BACKFILE="lost.pha")
    with pytest.warns(tx.TableWarning, match=r"lost\.pha"):
        read_spectrum(path)
    close(read_spectrum(path, background=False).background, np.zeros(6))


def test_rates_and_stated_errors(pha):
    columns = {"COUNTS": None, "RATE": ("D", COUNTS), "STAT_ERR": ("D", 0.3 * COUNTS)}
    spectrum = read_spectrum(pha(columns=columns, POISSERR=False, SYS_ERR=0.4))
    close([spectrum.counts, spectrum.errors], [10 * COUNTS, 5 * COUNTS])


def test_rows_of_a_type_two_file(pha):
    columns = {
        "CHANNEL": ("6J", [np.arange(6)] * 2),
        "COUNTS": ("6J", [COUNTS, 2 * COUNTS]),
        "EXPOSURE": ("D", [1.0, 3.0]),
    }
    spectrum = read_spectrum(pha(columns=columns), row=1, background=pha("b.pha"))
    close([spectrum.counts, spectrum.background], [2 * COUNTS, 0.3 * COUNTS])
    with pytest.raises(tx.TableError, match="2 spectra: choose with row="):
        read_spectrum(pha(columns=columns))


def test_a_file_that_lists_only_some_channels(pha):
    spectrum = read_spectrum(pha(columns={"CHANNEL": ("J", np.arange(3, 9))}, DETCHANS=10))
    close(spectrum.predict(np.arange(1.0, 11)), 10 * np.arange(3, 9))


def test_no_exposure_is_refused(pha):
    with pytest.raises(tx.TableError, match=r"a\.pha: .*EXPOSURE"):
        read_spectrum(pha(EXPOSURE=None))
