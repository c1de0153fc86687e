"""`read_apec` on small files, against a plain NumPy reading of them."""

import apec_files
import astropy.units as u
import jax
import numpy as np
import pytest
from astropy.io import fits

import tabulax as tx

pytestmark = pytest.mark.usefixtures("x64")
EDGES = np.geomspace(0.3, 10, 301)
THIRTY = np.linspace(0.1, 3, 30)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return apec_files.write(tmp_path_factory.mktemp("apec"))


@pytest.fixture(scope="module")
def plasma(files):
    with jax.enable_x64(True):
        return tx.astro.read_apec(*files)


def assert_close(flux, expected):
    np.testing.assert_allclose(flux, expected, rtol=1e-9, atol=1e-20)


@pytest.mark.parametrize("kT", [0.5, 0.7, 1.0, 1.5, 2.0, 3.3, 4.0])
@pytest.mark.parametrize(("abundance", "velocity"), [(0.3, None), (0.3, 3000.0), (THIRTY, None)])
def test_unsorted_lines_and_a_temperature_without_any(plasma, kT, abundance, velocity):
    flux = plasma(EDGES, kT=kT, abundance=abundance, redshift=0.1, velocity=velocity, norm=2.0)
    assert_close(flux, 2 * apec_files.spectrum(EDGES, kT, abundance, 0.1, velocity))


def test_variable_length_gzipped_files_with_falling_temperatures(tmp_path):
    nodes, kT = apec_files.contents()[::-1], apec_files.KT[::-1]
    plasma = tx.astro.read_apec(*apec_files.write(tmp_path, nodes, True, ".gz", kT))
    assert_close(plasma(EDGES, 0.7, 0.3), apec_files.spectrum(EDGES, 0.7, 0.3))


def test_abundances_by_name_and_quantities(plasma):
    flux = plasma(1e3 * EDGES * u.eV, 700 * u.eV, {"O": 0.3, "Fe": 0.3})
    assert_close(flux, apec_files.spectrum(EDGES, 0.7, 0.3))


@pytest.mark.parametrize("velocity", [None, 3000.0])
@pytest.mark.slow
def test_named_elements_beside_the_other_metals(plasma, velocity):
    thirty = np.ones(30)
    thirty[[7, 10, 25]] = 0.4, 2.0, 0.0
    expected = apec_files.spectrum(EDGES, 0.7, thirty, 0.1, velocity)
    abundance = {"Fe": 0.0, "metals": 0.4, "Na": 2.0}
    assert_close(plasma(EDGES, 0.7, abundance, 0.1, velocity), expected)
    if velocity is None:
        assert_close(plasma.binned(EDGES, 0.1)(0.7, abundance), expected)


def test_a_solar_set_scales_each_element(files):
    ratios = np.ones(30)
    ratios[[7, 10, 25]] = (
        4.90 / 8.51,
        1.45 / 2.14,
        2.69 / 4.68,
    )  # Wilms et al. over Anders & Grevesse
    flux = tx.astro.read_apec(*files, solar="wilm").binned(EDGES)(0.7)
    assert_close(flux, apec_files.spectrum(EDGES, 0.7, ratios))
    with pytest.raises(tx.TableError, match="'angr'"):
        tx.astro.read_apec(*files, solar="sun")


def test_log_blend_on_any_and_on_fixed_edges(files):
    plasma = tx.astro.read_apec(*files, blend="log")
    expected = apec_files.spectrum(EDGES, 1.4, 0.3, 0.1, log=True)
    assert_close(plasma(EDGES, 1.4, 0.3, 0.1), expected)
    assert_close(plasma.binned(EDGES, 0.1)(1.4, 0.3), expected)


def test_fixed_edges_and_saving(plasma, tmp_path):
    binned = plasma.binned(EDGES, redshift=0.1, velocity=3000.0)
    tx.save(plasma, tmp_path / "plasma.h5")
    tx.save(binned, tmp_path / "binned.h5")
    loaded, fixed = tx.load(tmp_path / "plasma.h5"), tx.load(tmp_path / "binned.h5")
    np.testing.assert_array_equal(loaded(EDGES, 0.7, 0.3), plasma(EDGES, 0.7, 0.3))
    assert (repr(loaded), loaded.attrs) == (repr(plasma), plasma.attrs)
    assert fixed.attrs == plasma.attrs | {"redshift": 0.1, "velocity": 3000.0}
    for abundance in (0.3, THIRTY):
        expected = apec_files.spectrum(EDGES, 0.7, abundance, 0.1, 3000.0)
        assert_close(binned(0.7, abundance), expected)
        assert_close(fixed(0.7, abundance), expected)


def test_a_saved_plasma_loads_in_part(plasma, tmp_path):
    tx.save(plasma, tmp_path / "plasma.h5")
    kT = np.asarray(plasma.temperatures)
    part = tx.load(tmp_path / "plasma.h5", select={"KT": (kT[1:3].mean(), None)})
    np.testing.assert_array_equal(part.temperatures, kT[1:])
    assert_close(part(EDGES, kT=kT[1:3].mean()), plasma(EDGES, kT=kT[1:3].mean()))
    with pytest.raises(tx.TableError, match="names 'energy', but the names are 'kT'"):
        tx.load(tmp_path / "plasma.h5", select={"energy": (1, 2)})


def test_a_selection_answers_as_before_or_not_at_all(files):
    plasma = tx.astro.read_apec(*files, select={"kT": (0.6, 1.5), "energy": (1, 5)})
    np.testing.assert_array_equal(plasma.temperatures, [0.5, 1, 2])
    flux = np.asarray(plasma(EDGES, 0.7, 0.3, 0.1, 3000.0))
    known, rest = np.isfinite(flux), 1.1 * EDGES
    assert known[(rest[:-1] >= 1) & (rest[1:] <= 5)].all()
    assert_close(flux[known], apec_files.spectrum(EDGES, 0.7, 0.3, 0.1, 3000.0)[known])
    assert np.isnan(plasma(EDGES, 3.0, 0.3, 0.1, 3000.0)).all()


def test_beyond_the_grid(plasma, files):
    assert np.isnan(plasma(EDGES, 4.1)).all()
    assert np.isnan(plasma(EDGES, np.nan)).all()
    clamped = tx.astro.read_apec(*files, outside="clamp")
    assert_close(clamped(EDGES, 9.0, 0.3), apec_files.spectrum(EDGES, 4.0, 0.3))


@pytest.mark.slow
def test_every_gradient_under_vmap_against_finite_differences(plasma):
    weights = np.random.default_rng(1).normal(size=len(EDGES) - 1)
    points = np.array([[0.7, 0.3, 0.1, 3000.0, 2.0], [9.0, 0.3, 0.1, 3000.0, 2.0]])
    slope = jax.grad(lambda x: jax.numpy.nansum(weights * plasma(EDGES, *x)))
    inside, outside = jax.jit(jax.vmap(slope))(points)

    def expected(x):
        return x[4] * weights @ apec_files.spectrum(EDGES, *x[:4])

    steps = 1e-7 * np.diag(points[0])
    differences = [(expected(points[0] + h) - expected(points[0] - h)) / 2 / h.sum() for h in steps]
    np.testing.assert_allclose(inside, differences, rtol=1e-5)
    np.testing.assert_array_equal(outside, 0)


@pytest.mark.slow
def test_second_derivatives_against_finite_differences(plasma):
    edges, point = EDGES[::30], np.array([0.7, 0.3, 0.1, 9000.0])
    weights = np.random.default_rng(1).normal(size=len(edges) - 1)
    slope = jax.grad(lambda x: weights @ plasma(edges, *point * x))
    hessian = jax.jit(jax.jacrev(slope))(np.ones(4))

    def difference(a, b):
        corners = (1 + a + b, 1 - a - b, 1 + a - b, 1 - a + b)
        return [1, 1, -1, -1] @ np.array([apec_files.spectrum(edges, *point * x) for x in corners])

    steps = 1e-4 * np.eye(4)
    expected = [[weights @ difference(a, b) / 4e-8 for a in steps] for b in steps]
    np.testing.assert_allclose(hessian, expected, rtol=1e-4, atol=1e-8)


def test_each_edge_has_its_own_slope_and_an_infinite_one_has_none(plasma):
    edges = np.r_[0, EDGES[::30], np.inf]
    weights, moves = np.random.default_rng(2).normal(size=(2, len(edges)))
    slope = jax.grad(lambda e, z: weights[1:] @ plasma(e, 0.7, 0.3, z, 9000.0), (0, 1))
    by_edge, by_redshift = jax.jit(slope)(edges, 0.1)

    def expected(h):
        finite = np.minimum(edges, 1e3)
        return weights[1:] @ apec_files.spectrum(finite + h * moves, 0.7, 0.3, 0.1 + h, 9000.0)

    difference = (expected(1e-7) - expected(-1e-7)) / 2e-7
    np.testing.assert_allclose(by_edge @ moves + by_redshift, difference, rtol=1e-6)


def test_one_temperature_with_faint_bins_between_bright_ones(tmp_path, dtype):
    x = np.float32(np.linspace(0.2, 11, 40))
    y = np.float32(1e-17 * np.where((x > 2) & (x < 8), 1e-7, 1) * (2 + np.sin(x)))
    node = {26: ((x, y), (x[:0], y[:0]))}, apec_files.contents()[2][1]
    plasma = tx.astro.read_apec(*apec_files.write(tmp_path, [node], kT=[2]))
    edges = np.float32([0.1, 2.5, 2.5001, 3.5, 3.5, 7, 12])
    expected = 0.3e14 * apec_files.integrals(x, y, np.float64(edges))
    rtol = 1e-6 if dtype is np.float32 else 1e-14
    np.testing.assert_allclose(plasma(edges, 2.0, 0.3), expected, rtol=rtol)


def test_new_parameters_do_not_compile(plasma, compilations):
    plasma(EDGES, 0.7, 0.3)
    compilations.clear()
    plasma(EDGES + 0.1, 3, 1, 0.2, norm=np.float32(2))
    assert not compilations


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"abundance": np.ones(12)}, "30 for the elements"),
        ({"abundance": {"Xx": 1}}, "'Xx'"),
        ({"kT": [1, 2]}, "vmap"),
        ({"kT": 1 * u.kg}, "cannot be converted"),
        ({"redshift": -1}, "above -1"),
        ({"edges": EDGES[::-1]}, "must be non-decreasing"),
    ],
)
def test_bad_arguments(plasma, arguments, message):
    with pytest.raises(tx.TableError, match=message):
        plasma(**{"edges": EDGES} | arguments)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"blend": "cubic"}, "blend must be"),
        ({"select": {"T": (1, 2)}}, "'T'"),
        ({"select": {"kT": (10, 20)}}, "misses"),
        ({"select": {"energy": (5, 1)}}, "low to high"),
        ({"select": {"energy": (300, 7000)}}, "no emission"),
    ],
)
def test_bad_options(files, options, message):
    with pytest.raises(tx.TableError, match=message):
        tx.astro.read_apec(*files, **options)


def rewritten(path, folder, change):
    with fits.open(path) as hdus:
        change(hdus)
        hdus.writeto(folder / path.name)
    return folder / path.name


def test_another_extension_does_not_shift_the_temperatures(files, tmp_path):
    line = rewritten(files[1], tmp_path, lambda hdus: hdus.insert(2, fits.ImageHDU(name="NOTES")))
    flux = tx.astro.read_apec(files[0], line)(EDGES, 0.7, 0.3)
    assert_close(flux, apec_files.spectrum(EDGES, 0.7, 0.3))


def test_lines_out_of_equilibrium_are_refused(files, tmp_path):
    def by_driving_ion(hdus):
        ions = fits.Column("Ion_drv", "J", array=np.ones(len(hdus[2].data)))
        hdus[2] = fits.BinTableHDU.from_columns(hdus[2].columns + ions, name="EMISSIVITY")

    with pytest.raises(tx.TableError, match="out of equilibrium"):
        tx.astro.read_apec(files[0], rewritten(files[1], tmp_path, by_driving_ion))


def test_files_that_do_not_belong_together(files, tmp_path):
    with pytest.raises(tx.TableError, match="line.fits.*coco file first"):
        tx.astro.read_apec(*files[::-1])
    with pytest.raises(tx.TableError, match="one release"):
        tx.astro.read_apec(files[0], apec_files.write(tmp_path, kT=2 * apec_files.KT)[1])
    with pytest.raises(tx.TableError, match="truncated"):
        tx.astro.read_apec(*apec_files.write(tmp_path, apec_files.contents()[:3]))
