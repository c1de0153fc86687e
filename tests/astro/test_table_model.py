import json
import warnings
from functools import partial

import astropy.units as u
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from astropy.io import fits
from astropy.table import Table
from helpers import close, uneven
from ogip_files import table_model
from scipy.interpolate import RegularGridInterpolator

import tabulax as tx
from tabulax.astro import read_table_model

EDGES = [1, 2, 4, 5]
BINS = [0.2, 0.5, 1.5, 3, 4.5, 6, 7]
ONE_BIN = [1.0, 2.0]


@pytest.fixture
def mock(tmp_path):
    return partial(table_model, tmp_path / "a.mod")


@pytest.fixture
def vector(mock):
    """The spectrum [1, 3, 7] at p = 1, and proportional to p."""
    return partial(mock, {"p": [0, 2]}, EDGES, [[[0, 0, 0], [2, 6, 14]]])


@pytest.mark.parametrize("case", range(11))
def test_matches_xspec(shared, case, x64):
    listed = json.loads((shared / "reference/table_models.json").read_text())[case]
    answers = np.load(shared / "reference/table_models.npz")
    with warnings.catch_warnings(record=True, action="always", category=tx.TableWarning) as seen:
        model = read_table_model(shared / "data" / listed["file"])
    assert ["starts at 0" in str(w.message) for w in seen] == [True] * ("pcfabs" in listed["file"])
    keywords = {key: listed[key] for key in ("redshift", "escale") if listed[key] is not None}
    actual = model(answers[f"edges_{case}"], listed["parameters"], **keywords)
    np.testing.assert_allclose(actual, answers[f"expected_{case}"], rtol=2e-5)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("additive", [0, 0, 2, 5, 3.5, 0]),
        ("multiplicative", [1, 1, 2, 5, 7, 1]),
        ("exponential", np.exp([0, 0, -2, -5, -7, 0])),
    ],
)
def test_the_three_kinds(vector, kind, expected, dtype):
    close(read_table_model(vector(), kind=kind)(BINS, [1.0]), expected)


def test_limits(vector):
    path = vector(LOELIMIT=0.25, HIELIMIT=3)
    for kind, ends in [("add", [0, 0]), ("mul", [0.25, 3]), ("exp", [0.25, 3])]:
        close(np.asarray(read_table_model(path, kind)(BINS, [1.0]))[[0, -1]], ends)


def test_redshift_escale_and_norm(vector, run):
    model = read_table_model(vector())
    shifted = run(lambda m, z: m(1.5 * np.array(BINS), {"p": 1}, z, 3.0, 10.0), model, 1.0)
    close(shifted, [0, 0, 10, 25, 17.5, 0])
    with pytest.raises(tx.TableError, match="redshift must be above -1"):
        model(BINS, [1], redshift=-1)


def test_a_typed_edge_is_on_the_stored_one(mock, x64):
    path = mock({"p": [1]}, [0.1, 0.3], [[[4]]], ADDMODEL=False)
    close(read_table_model(path)([0.1, 0.2, 0.2, 0.3, 0.4], [1]), [4, 4, 4, 1])


@pytest.mark.parametrize("storage", ["fixed", "P"])
def test_log_and_additional_parameters(mock, storage, x64):
    rng = np.random.default_rng(0)
    grids = {"a": [1, 2, 8], "q": [], "b": [0, 1], "c": [3], "d": [0.5, 4], "r": []}
    own = uneven(rng, 9, 1, 5).astype(np.float32).astype(float)
    spectra = rng.uniform(size=(3, 12, 8)).astype(np.float32).astype(float)
    path = mock(grids, own, spectra, [1, -1, 0, 0, 1, 0], storage)
    edges = uneven(rng, 7, 1.1, 5.2)
    knots = np.log([1, 2, 8]), [0, 1], np.log([0.5, 4])
    terms = RegularGridInterpolator(knots, np.moveaxis(spectra, 0, 1).reshape(3, 2, 2, 3, 8))
    spectrum = [1, 0.5, 2] @ terms([np.log(3), 0.25, 0])[0]
    overlap = np.minimum.outer(edges[1:], own[1:]) - np.maximum.outer(edges[:-1], own[:-1])
    share = overlap.clip(0) / np.diff(own)
    point = [3, 0.5, 0.25, 3, 1, 2]
    close(read_table_model(path)(edges, point), share @ spectrum)
    close(read_table_model(path, "mul")(edges, point), share @ spectrum / share.sum(axis=1))


def test_additional_parameters_come_last_unless_marked(mock):
    for counts in (None, {}):
        path = mock({"p": [0, 1], "q": [5, 6]}, ONE_BIN, [[[0], [2]], [[10], [10]]], counts=counts)
        close(read_table_model(path)(ONE_BIN, [0.5, 3]), [31])
    close(read_table_model(mock({"q": []}, ONE_BIN, [[[1]], [[10]]]))(ONE_BIN, [3]), [31])


def test_a_log_grid_from_zero_is_linear_in_its_first_cell(mock, dtype):
    with pytest.warns(tx.TableWarning, match="starts at 0"):
        model = read_table_model(mock({"p": [0, 2, 200]}, ONE_BIN, [[[1], [5], [7]]], [1]))
    points = np.array([0, 0.5, 2, 20, 200, -1])
    close(model(ONE_BIN, [points])[:, 0], [1, 2, 5, 6, 7, np.nan])
    slopes = jax.vmap(jax.grad(lambda p: model(ONE_BIN, [p])[0]))(points)
    close(slopes, [2, 2, *(2 / np.log(100) / points[2:5]), 0])


@pytest.mark.parametrize("last", [True, False])
def test_an_attenuation_table_with_every_quirk(mock, last):
    grids = {"REDSHIFT": [0, 1, 1, 2]} | ({} if last else {"b": [0]})
    path = mock(grids, ONE_BIN, [[[8], [6], [4], [2]]], counts={}, ADDMODEL=None)
    with pytest.raises(tx.TableError, match=r"ADDMODEL.*kind="):
        read_table_model(path)
    with pytest.warns(tx.TableWarning, match="repeats"):
        model = read_table_model(path, kind="mul")
    point = {"REDSHIFT": np.array([0.5, 1, 1.5])} | ({} if last else {"b": 0})
    close(model([0, 1, 2], point), [[1, 7], [1, 4], [1, 3]])


def test_max_bytes_sets_the_size_limit(vector):
    with pytest.raises(tx.TableError, match="the limit is 20\\b"):
        read_table_model(vector(), max_bytes=20)
    close(read_table_model(vector(), max_bytes=1e4)(EDGES, [1]), [1, 3, 7])


def test_several_spectra_per_node(mock):
    header = {"NXFLTEXP": 2, "XFXP0001": "Stokes:0", "XFXP0002": "Stokes:1"}
    path = mock({"p": [0, 1]}, ONE_BIN, [[[1], [10], [3], [30]]], **header)
    close([read_table_model(path, xflt=x)(ONE_BIN, [0.5]) for x in (0, "Stokes:1")], [[2], [20]])
    with pytest.raises(tx.TableError, match=r"xflt=.*Stokes:1"):
        read_table_model(path)


def test_off_the_grid_is_nan_and_spoils_nothing(vector):
    model = read_table_model(vector(), "mul")
    assert np.isnan(model(BINS, [3.0])).all()

    def total(p, z, norm):
        return jnp.nansum(model(BINS, [p], redshift=z, norm=norm))

    slopes = jax.grad(total, (0, 1, 2))(np.array([1.0, 3.0]), 0.0, 1.0)
    close(slopes[0], [14, 0])
    close(slopes[2], 17)
    assert np.isfinite(slopes[1])
    close(read_table_model(vector(), outside="clamp")(EDGES, [3.0]), [2, 6, 14])


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["add", "exp"])
def test_derivatives_match_finite_differences(vector, kind, x64):
    model = read_table_model(vector(), kind)
    total = jax.jit(lambda x: model(BINS, x[:1], *x[1:]) @ np.arange(6.0))
    x = np.array([0.7, 0.13, 1.05, 2.0])
    differences = [(total(x + h) - total(x - h)) / 2e-6 for h in 1e-6 * np.eye(4)]
    for derivative in (jax.grad, jax.jacfwd):
        np.testing.assert_allclose(derivative(total)(x), differences, rtol=1e-6)


def test_what_priors_need(mock):
    model = read_table_model(mock({"kT": [1, 2], "q": []}, ONE_BIN, [[[0], [2]], [[1], [1]]]))
    assert (model.names, model.frozen, model.units) == (("kT", "q"), ("kT",), {"kT": "keV"})
    assert model.initial == {"kT": 1, "q": 0}
    assert model.bounds == model.soft_bounds == {"kT": (1, 2), "q": (-100, 100)}
    assert jax.jit(lambda m: m)(model).attrs["MODLNAME"] == "mock"
    assert repr(model) == "TableModel(additive, 1 energy bins, parameters 'kT', 'q')"
    close(model([1000, 2000] * u.eV, {"kt": 1500 * u.eV, "q": 2}), [3])
    for wrong in ([1], {"kT": 1}, {"kT": 1, "q": 0, "norm": 1}, [1 * u.kg, 0], [1, 1] * u.keV):
        with pytest.raises(tx.TableError):
            model(ONE_BIN, wrong)


def test_an_eager_call_compiles_once(vector, compilations):
    model, other = read_table_model(vector()), read_table_model(vector(MODLNAME="other"))
    model(np.linspace(1, 5, 13), [1.0], redshift=0.1)
    other(np.linspace(1, 4, 13), {"p": 2})
    assert len(compilations) == 1


def test_damage_is_named(mock):
    for arguments, message in [
        (({"p": [0, 1, 2]}, ONE_BIN, [[[1], [2]]]), "2 rows"),
        (({"p": [0, 1]}, EDGES, [[[1], [2]]]), "3 energy bins"),
        (({"p": [-1, 1]}, ONE_BIN, [[[1], [2]]], [1]), "log scale"),
        (({"p": [0, 1], "q": []}, ONE_BIN, [[[1], [2]]]), "ADDSP001"),
    ]:
        with pytest.raises(tx.TableError, match=rf"a\.mod: .*{message}"):
            read_table_model(mock(*arguments))
    with pytest.raises(tx.TableError, match="kind must be"):
        read_table_model(mock({"p": [0]}, ONE_BIN, [[[1]]]), kind="convolution")


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("add", [[2, 0, 6], [1, 0, 3], [0, 4, 3]]),
        ("mul", [[2, 1, 6], [2, 1, 6], [1, 4, 6]]),
        ("exp", np.exp([[-2, 0, -6], [-2, 0, -6], [0, -4, -6]])),
    ],
)
def test_a_gap_between_bins_holds_nothing(mock, kind, expected, dtype):
    path = mock({"p": [1]}, [[1, 2], [3, 4]], [[[2, 6]]], LOELIMIT=1)
    model = read_table_model(path, kind)
    for edges, row in zip(
        [[1, 2, 3, 4], [1.5, 2.2, 2.8, 3.5], [0, 1.5, 3.5, 4]], expected, strict=True
    ):
        close(model(edges, [1]), row)
    assert np.isfinite(jax.grad(lambda z: model([1, 2.2, 2.8, 4], [1], z).sum())(0.0))


def test_typed_edges_are_on_a_gaps_ends(mock, x64):
    path = mock({"p": [1]}, [[0.1, 0.3], [0.7, 0.9]], [[[2, 6]]], ADDMODEL=False)
    close(read_table_model(path)([0.1, 0.3, 0.7, 0.9], [1]), [2, 1, 6])
    with pytest.raises(tx.TableError, match="overlap"):
        read_table_model(mock({"p": [1]}, [[1, 3], [2, 4]], [[[2, 6]]]))


@pytest.mark.parametrize("per_node", [1, 2])
def test_spectra_are_placed_by_paramval(mock, per_node):
    grids = {"a": [1, 2], "b": [0.1, 0.2, 0.4]}
    points = [[a, b] for b in grids["b"] for a in grids["a"] for _ in range(per_node)]
    spectra = [[[(10 * a + b) * (1 + k % per_node)] for k, (a, b) in enumerate(points)]]
    path = mock(grids, ONE_BIN, spectra, points=points, NXFLTEXP=per_node)
    close(read_table_model(path, xflt=per_node - 1)(ONE_BIN, [1.25, 0.3]), [12.8 * per_node])


@pytest.mark.parametrize("points", [[[1], [1], [3]], [[30], [20], [10]], [[2.8], [2], [1]]])
def test_paramval_that_is_not_the_grid_is_refused(mock, points):
    path = mock({"p": [1, 2, 3]}, ONE_BIN, [[[5], [6], [7]]], points=points)
    with pytest.raises(tx.TableError, match="paramval=False"):
        read_table_model(path)
    close(read_table_model(path, paramval=False)(ONE_BIN, [1]), [5])


def test_classes_name_the_extensions_and_a_step_of_zero_freezes(vector):
    path = vector()
    with fits.open(path, "update") as hdus:
        hdus[1].data["DELTA"] = 0
        for table, name in zip(hdus[1:], ["PARAMETERS", "ENERGIES", "MODEL SPECTRA"], strict=True):
            table.header.update(EXTNAME="OTHER", HDUCLAS2=name)
    model = read_table_model(path)
    assert model.frozen == ("p",)
    close(model(EDGES, [1]), [1, 3, 7])


def test_wrong_arguments_are_refused(vector):
    path = vector()
    for keyword, values in {
        "xflt": [False, 0.0, "", 1],
        "units": [{"typo": "keV"}, "keV"],
        "attrs": [[("a", 1)], 0],
        "scale": [False, "", {"typo": "log"}],
        "max_bytes": [True, np.nan],
        "paramval": ["False"],
        "missing": ["skip"],
    }.items():
        for value in values:
            with pytest.raises(tx.TableError, match=keyword):
                read_table_model(path, **{keyword: value})
    with pytest.raises(tx.TableError, match="redshift="):
        read_table_model(path)(EDGES, [1], redshift=True)


def test_a_fill_value_is_not_multiplied_by_additional_parameters(mock):
    path = mock({"p": [0, 2], "q": []}, ONE_BIN, [[[0], [2]], [[10], [10]]])
    with pytest.raises(tx.TableError, match="outside="):
        read_table_model(path, outside=1.0)
    close(read_table_model(path, outside=0)(ONE_BIN, [3, 5]), [0])


def test_a_row_of_a_table_gives_parameters_by_name(mock):
    model = read_table_model(mock({"p": [0, 2], "q": []}, ONE_BIN, [[[0], [2]], [[10], [10]]]))
    close(model(ONE_BIN, Table({"q": [2.0], "p": [1.0]})[0]), [21])


def test_named_dimensions_are_not_paired_by_position(vector):
    model = read_table_model(vector())
    p, z = xr.DataArray([1.0, 2.0], dims="p"), xr.DataArray([0.0, 0.0], dims="z")
    with pytest.raises(tx.TableError, match="xarray.broadcast"):
        model(EDGES, {"p": p}, redshift=z)
    close(model(EDGES, {"p": p}, redshift=0 * p), [[1, 3, 7], [2, 6, 14]])
