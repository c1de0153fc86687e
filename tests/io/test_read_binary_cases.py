"""Binary files against their own libraries' decoding, and columns that only seem to mark rows."""

import gc
import gzip
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr
from astropy import units as u
from astropy.io import fits
from astropy.table import MaskedColumn, Table
from astropy.wcs import WCS
from file_samples import SAVERS, as_lists, table_hdu, write_h5
from hypothesis import given
from hypothesis import strategies as st

import tabulax as tx

M, X = [1.0, 2.0, 3.0], np.array([0.0, 1.0, 2.0])
same = np.testing.assert_array_equal


@pytest.mark.parametrize(
    ("name", "marks"), [("Z", [2, 4, 6]), ("n", [1, 2, 3]), ("start_time", [0, 2, 4])]
)
def test_a_column_that_fits_by_chance_marks_no_flat_rows(name, marks, tmp_path):
    path = write_h5(tmp_path / "a", m=M, x=np.tile(X, 2), y=np.arange(6.0), **{name: marks})
    with pytest.raises(tx.TableError, match=f"rows='{name}'"):
        tx.read(path, ["m", "x"], "y")
    same(tx.read_columns(path)["x"], np.tile(X, 2))
    assert tx.read(path, ["m", "x"], "y", rows=name).values.size == 6


@pytest.mark.parametrize("counts", [[1, 2, 3], [3, 3, 3], [3, 4, 4]])
def test_a_column_that_fits_by_chance_cuts_no_row(counts, tmp_path):
    x = np.tile(np.arange(4.0), (3, 1))
    path = write_h5(tmp_path / "a", m=M, n=counts, x=x, y=x)
    with pytest.raises(tx.TableError, match="rows=False"):
        tx.read(path, ["m", "x"], "y")
    same(tx.read(path, ["m", "x"], "y", rows=False).values, x)
    same(tx.read_columns(path)["x"], x)
    same(tx.read(write_h5(tmp_path / "b", m=M, Z=counts, x=x, y=x), ["m", "x"], "y").values, x)


def test_a_storage_fill_value_is_no_mask(tmp_path):
    data = np.array([[0.0, 1, 2], [1, 1, 1]])
    with h5py.File(tmp_path / "a", "w") as file:
        file.create_dataset("v", data=data, fillvalue=1)
    zarr.open_group(tmp_path / "b", mode="w").create_array("v", data=data, fill_value=1)
    for name in "ab":
        same(tx.read_columns(tmp_path / name)["v"], data)


def test_the_mask_of_xarray_in_zarr_2(tmp_path):
    data = xr.Dataset({"v": ("x", [np.nan, 101, 102])}, {"x": X})
    encoding = {"v": {"dtype": "int16", "_FillValue": 0, "add_offset": 100}, "x": {"_FillValue": 0}}
    data.to_zarr(tmp_path / "a", zarr_format=2, encoding=encoding)
    columns = tx.read_columns(tmp_path / "a")
    same(columns["x"], X)
    same(columns["v"], data.v.values)


@given(
    kind=st.sampled_from(["NETCDF3_CLASSIC", "NETCDF4"]),
    dtype=st.sampled_from(["i1", "i2", "i4", "f4"]),
    unsigned=st.booleans(),
    scale=st.sampled_from([None, np.float32(0.1), np.float64(0.1)]),
    fill=st.sampled_from([None, 0, 7]),
    valid=st.sampled_from([None, (2, 100), (2, -56)]),
)
def test_cf_attributes_decode_as_in_netcdf4(kind, dtype, unsigned, scale, fill, valid, tmp_path):
    unsigned = unsigned and dtype != "f4"
    with netCDF4.Dataset(tmp_path / "a", "w", format=kind) as file:
        file.createDimension("x", 7)
        variable = file.createVariable("v", dtype, ["x"], fill_value=fill)
        variable[:] = [0, 1, 7, 99, 120, -100, -3]
        attrs = {"_Unsigned": "true" if unsigned else None, "scale_factor": scale}
        attrs["valid_range"] = valid and np.array(valid, dtype)
        variable.setncatts({key: value for key, value in attrs.items() if value is not None})
    with netCDF4.Dataset(tmp_path / "a") as file:
        expected = file["v"][:]
    found = tx.read_columns(tmp_path / "a")["v"]
    same(found, expected.astype(float).filled(np.nan))
    assert scale is None or found.dtype == expected.dtype


def test_a_valid_range_in_json(tmp_path):
    attrs = {"valid_range": [1, 200]}
    zarr.open_group(tmp_path, mode="w").create_array(
        "v", data=np.uint8([0, 9, 250]), attributes=attrs
    )
    same(tx.read_columns(tmp_path)["v"], [np.nan, 9, np.nan])


def test_from_xarray_decodes_nothing_again():
    kelvin = xr.DataArray([280.0, 290, 300], {"x": X}, attrs={"valid_range": [200.0, 400.0]})
    with xr.set_options(keep_attrs=True):
        same(tx.from_xarray(kelvin - 273).values, [7, 17, 27])


@pytest.mark.parametrize("saver", SAVERS)
@pytest.mark.parametrize(
    ("unit", "calendar", "days"),
    [
        ("days since 2000-01-01", "standard", 0),
        ("days since 0001-01-01", "standard", 730121),
        ("days since 0001-01-01", "proleptic_gregorian", 730119),
        ("days since 2000-01-01", "noleap", 0),
    ],
)
def test_times_are_the_files_own_numbers(unit, calendar, days, saver, tmp_path, x64):
    time = ("t", days + np.array([0.0, 100.0]), {"units": unit, "calendar": calendar})
    stored = xr.Dataset({"v": ("t", [0.0, 100.0])}, {"t": time})
    SAVERS[saver](stored, tmp_path / "a")
    decoded = xr.decode_cf(stored)
    for table in (tx.read(tmp_path / "a", "t", "v"), tx.from_xarray(decoded["v"])):
        same(table.knots("t"), time[1])
        same(table(t=decoded.t.values), [0, 100])
        if calendar == "noleap":
            with pytest.raises(tx.TableError, match="calendar"):
                table(t=np.datetime64("2000-03-01"))
        else:
            assert table(t=np.datetime64("2000-03-01")) == 60


def test_the_corners_of_netcdf_4(tmp_path):
    with netCDF4.Dataset(tmp_path / "a", "w") as file:
        file.createDimension("m", 2), file.createDimension("x", 3)
        file.createVariable("m", "f8", ["m"])[:] = [1, 2]
        file.createVariable("x", "f8", ["m", "x"])[:] = [X, 2 * X]
        file.createVariable("y", "u1", ["m", "x"])[:] = [[0, 1, 255], [3, 4, 5]]
    table = tx.read(tmp_path / "a", ["m", "x"], "y")
    assert (as_lists(table.knots("x")), table.values.tolist()[2]) == ([[0, 1, 2], [0, 2, 4]], 255)
    with netCDF4.Dataset(tmp_path / "b", "w") as file:
        group = file.createGroup("g")
        group.createDimension("m", 2), group.createDimension("obs", None)
        group.createVariable("m", "f8", ["m"])[:] = [1, 2]
        size = group.createVariable("size", "i4", ["m"])
        size[:], size.sample_dimension = [2, 3], "obs"
        group.createVariable("x", "f8", ["obs"])[:] = [0, 1, 0, 1, 2]
        group.createVariable("y", "f8", ["obs"])[:4] = [5, 6, 7, 8]
    same(tx.read(tmp_path / "b", ["m", "x"], "y").values, [5, 6, 7, 8, np.nan])
    assert as_lists(tx.read_columns(tmp_path / "b")["x"]) == [[0, 1], [0, 1, 2]]


def test_linked_groups_are_rows_like_any_other(tmp_path):
    with h5py.File(write_h5(tmp_path / "a", **{"1/x": X, "1/y": X + 1, "4/x": X}), "a") as file:
        file.update({"2": file["1"], "3": h5py.SoftLink("/1"), "4/y": h5py.SoftLink("/3/y")})
    same(tx.read(tmp_path / "a", ["m", "x"], "y").values, [X + 1] * 4)


def test_links_cannot_multiply_without_end(tmp_path):
    with h5py.File(write_h5(tmp_path / "a", **{"0/x": X}), "a") as file:
        for level in range(1, 60):
            file.update({f"{level}/{name}": file[str(level - 1)] for name in "ab"})
    with pytest.raises(tx.TableError, match="linked groups"):
        tx.read_columns(tmp_path / "a")


WAVE = {"CTYPE1": "WAVE", "CUNIT1": "Angstrom", "CRVAL1": 4000.0, "CRPIX1": 2.0, "CDELT1": 10.0}
FELO = {"CTYPE1": "FELO-HEL", "CUNIT1": "km/s", "CRVAL1": 9e3, "CDELT1": 2e3, "RESTFREQ": 1.42e9}


@pytest.mark.parametrize(
    ("cards", "unit"),
    [
        (WAVE, 1e-10),
        (WAVE | {"CTYPE1": "WAVE-LOG"}, 1e-10),
        (WAVE | {"CTYPE1": "WAVE-F2W"}, 1e-10),
        (WAVE | {"PC001001": 2.0}, 1e-10),
        ({"CTYPE1": "X", "CRVAL1": 5.0}, 1),
        (FELO, 1e3),
        (FELO | {"CTYPE1": "FELO"}, 1e3),
        ({"CTYPE1": "VELO-LSR", "CUNIT1": "km/s", "CRVAL1": -5.0, "CDELT1": 2.0}, 1e3),
        (
            {
                "CTYPE1": "GLON-CAR",
                "CTYPE2": "GLAT-CAR",
                "CRVAL1": 30.0,
                "CDELT1": -0.5,
                "CDELT2": 0.5,
            },
            1,
        ),
    ],
    ids=lambda given: given["CTYPE1"] if isinstance(given, dict) else "",
)
@pytest.mark.filterwarnings("ignore::astropy.wcs.FITSFixedWarning")
def test_fits_axes_are_those_of_astropy_wcs(cards, unit, tmp_path):
    fits.writeto(tmp_path / "a", np.zeros((3, 5)), fits.Header(cards))
    expected = WCS(fits.getheader(tmp_path / "a")).all_pix2world(np.arange(5), 0, 0)[0] / unit
    np.testing.assert_allclose(tx.read_columns(tmp_path / "a")[cards["CTYPE1"]], expected, 1e-12)


def test_a_tabulated_fits_axis(tmp_path, x64):
    knots = np.array([1.0, 2, 5, 9])
    cards = {"CTYPE1": "WAVE-TAB", "CUNIT1": "nm", "PS1_0": "WCS-TAB", "PS1_1": "W"}
    lookup = fits.Column("W", "4D", "nm", dim="(1,4)", array=knots.reshape(1, 4, 1))
    image = fits.PrimaryHDU(2 * knots, fits.Header(cards))
    fits.HDUList([image, fits.BinTableHDU.from_columns([lookup], name="WCS-TAB")]).writeto(
        tmp_path / "a"
    )
    assert tx.read(tmp_path / "a", "WAVE", "image")(WAVE=70 * u.AA) == pytest.approx(14)


@pytest.mark.parametrize(
    ("cards", "axis", "cause"),
    [
        ({"CTYPE1": "MULTISPE", "CDELT1": 1.0}, "axis1", "WAT2_001"),
        ({"CRVAL1": 1.0, "DC-FLAG": 2}, "axis1", "DC-FLAG"),
        ({"CTYPE1": "X", "CTYPE2": "X", "CDELT1": 1.0, "CDELT2": 2.0}, "X", "'axis2', 'axis1'"),
        ({"CTYPE1": "X", "CD1_1": 1.0, "CD1_2": 1.0, "CD2_2": 1.0}, "X", "changes along"),
        ({"CRVAL1": "4000", "CDELT1": 2.0}, "axis1", "CRVAL1"),
        ({"CTYPE1": "X"}, "X", "no column 'X'"),
    ],
)
def test_a_fits_axis_is_never_pixel_numbers(cards, axis, cause, tmp_path):
    fits.writeto(tmp_path / "a", np.zeros((3, 5)), fits.Header(cards))
    with pytest.raises(tx.TableError, match=cause):
        tx.read(tmp_path / "a", axis, "image")


def test_the_cells_of_fits_tables(tmp_path):
    column = fits.Column("v", "F8.3", null="NULL", array=[1.0, 2.0, 3.5])
    fits.TableHDU.from_columns([column]).writeto(tmp_path / "a")
    content = (
        (tmp_path / "a")
        .read_bytes()
        .replace(b"   1.000", b"   12345")
        .replace(b"   2.000", b"NULL    ")
    )
    (tmp_path / "a").write_bytes(content)
    same(tx.read_columns(tmp_path / "a")["v"], [12.345, np.nan, 3.5])
    masked = Table({"v": MaskedColumn([1, 2], mask=[True, False])})
    masked.write(tmp_path / "b", format="fits", serialize_method="data_mask")
    same(list(tx.read_columns(tmp_path / "b").values()), [[np.nan, 2]])
    compressed = table_hdu(v=("D", X))
    compressed.header["ZTABLE"] = True
    compressed.writeto(tmp_path / "c")
    with pytest.raises(tx.TableError, match=r"ZTABLE.*funpack"):
        tx.read_columns(tmp_path / "c")


def test_a_long_header_is_kept_whole(tmp_path):
    hdu = table_hdu(x=("D", X), y=("D", X))
    hdu.header.update({f"K{k}": k for k in range(150)} | {"EXPOSURE": 5.0})
    hdu.writeto(tmp_path / "a")
    assert tx.read(tmp_path / "a", "x").attrs["EXPOSURE"] == 5


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs Linux")
@pytest.mark.parametrize("values", ["y", "image"])
def test_a_file_is_let_go_without_the_garbage_collector(values, tmp_path):
    x = np.arange(20_000.0)
    image = fits.PrimaryHDU(x, fits.Header({"CTYPE1": "w", "CDELT1": 1.0}))
    fits.HDUList([image, table_hdu(x=("D", x), y=("D", x))]).writeto(tmp_path / "mapped")
    gc.disable()
    try:
        kept = (
            tx.read(tmp_path / "mapped", "x" if values == "y" else "w", values),
            tx.read_columns(tmp_path / "mapped"),
        )
        assert kept and str(tmp_path) not in Path("/proc/self/maps").read_text()
    finally:
        gc.enable()


def test_sizes_that_are_only_declared_are_refused(tmp_path):
    zarr.open_group(tmp_path / "a", mode="w").create_array(
        "v", shape=(10**7,), chunks=(1,), dtype="u1"
    )
    with pytest.raises(tx.TableError, match="10,000,000 chunks"):
        tx.read_columns(tmp_path / "a")
    (tmp_path / "b").write_bytes(gzip.compress(bytes(10**6))[:-99])
    with pytest.raises(tx.TableError, match="not a FITS file"):
        tx.astro.read_response(tmp_path / "b")


DATA = Path(__file__).parents[2] / "data"


@pytest.mark.parametrize(
    ("reader", "paths"),
    [
        ("read_response", ["examples/toy.rmf"]),
        ("read_spectrum", ["examples/toy.pha"]),
        ("read_mist", ["examples/tracks"]),
        ("read_mesa", ["examples/history.data"]),
        ("read_filters", ["filters"]),
        ("read_apec", ["apec/apec_excerpt_coco.fits.gz", "apec/apec_excerpt_line.fits.gz"]),
    ],
)
def test_every_reader_takes_max_bytes(reader, paths):
    with pytest.raises(tx.TableError, match="max_bytes"):
        getattr(tx.astro, reader)(*(DATA / path for path in paths), max_bytes=100)


def test_starts_out_of_order_are_not_overruled_by_counts(tmp_path):
    path = write_h5(
        tmp_path / "a", m=M, x=np.arange(6.0), y=np.arange(6.0), starts=[2, 4, 0], counts=[2] * 3
    )
    same(tx.read(path, ["m", "x"], "y").values, [2, 3, 4, 5, 0, 1])


def test_the_unit_of_a_fits_keyword(tmp_path):
    hdus = [table_hdu(x=("D", X), y=("D", X)) for _ in range(2)]
    hdus[0].header["AGE"], hdus[1].header["AGE"] = (500, "[Myr] age"), (1, "[Gyr] age")
    fits.HDUList([fits.PrimaryHDU(), *hdus]).writeto(tmp_path / "a")
    table = tx.read(tmp_path / "a", ["age", "x"], "y")
    assert (table.knots("age").tolist(), table.units["age"]) == ([500, 1000], "Myr")


@pytest.mark.parametrize("indexed", [False, True])
@pytest.mark.parametrize("prefix", ["", "/"])
@pytest.mark.parametrize("homes", ["/gg", "//g", "ggg"], ids=["marker", "marker and x", "none"])
def test_cf_rows_hold_across_groups(homes, prefix, indexed, tmp_path):
    """`homes` says which of the marker, the knots and the values lie in the root."""
    order = [0, 2, 1, 3, 4] if indexed else slice(None)
    with netCDF4.Dataset(tmp_path / "a", "w") as file:
        file.createDimension("track", 2), file.createDimension("obs", 5)
        file.createVariable("m", "f8", ["track"])[:] = [1, 2]
        of_marker, of_x, of_y = (file if own == "/" else file.createGroup(own) for own in homes)
        marker = of_marker.createVariable("k", "i4", ["obs" if indexed else "track"])
        if indexed:
            marker[:], marker.instance_dimension = [0, 1, 0, 1, 1], prefix + "track"
        else:
            marker[:], marker.sample_dimension = [2, 3], prefix + "obs"
        of_x.createVariable("x", "f8", ["obs"])[:] = np.array([0, 1, 0, 1, 2])[order]
        of_y.createVariable("y", "f8", ["obs"])[:] = np.arange(5.0, 10)[order]
    table, columns = tx.read(tmp_path / "a", ["m", "x"], "y"), tx.read_columns(tmp_path / "a")
    assert as_lists(table.knots("x")) == as_lists(columns["x"]) == [[0, 1], [0, 1, 2]]
    same(table.values, [5, 6, 7, 8, 9])
    assert as_lists(columns["y"]) == [[5, 6], [7, 8, 9]]


IDS = MaskedColumn([2**60 + 1, 2**60 + 2, -1], mask=[False, False, True], fill_value=-1)
ID_WRITERS = {
    "fits": lambda table, path: table.write(path, format="fits"),
    "fits-mask": lambda table, path: table.write(path, format="fits", serialize_method="data_mask"),
    "hdf5": lambda table, path: table.write(path, format="hdf5", path="t", serialize_meta=True),
    "netcdf": lambda table, path: xr.Dataset(
        {"name": ("m", IDS.filled(), {"_FillValue": -1})}
        | {name: (("m", "k"), table[name].data) for name in "xy"},
        {"m": M},
    ).to_netcdf(path),
}


@pytest.mark.parametrize("kind", ID_WRITERS)
def test_long_identifiers_stay_exact_beside_a_null(kind, tmp_path):
    x = np.outer(M, X)
    ID_WRITERS[kind](Table({"m": M, "name": IDS, "x": x, "y": 2 * x}), tmp_path / "a")
    same(tx.read_columns(tmp_path / "a")["name"], [str(2**60 + 1), str(2**60 + 2), ""])
    table = tx.read(tmp_path / "a", ["name", "x"], "y")
    assert table(name=str(2**60 + 2), x=4.0) == 8
    assert tx.read(tmp_path / "a", ["m", "x"])(m=2.0, x=4.0) == {"y": 8}


def test_long_identifiers_stay_exact_beside_a_fill_but_times_stay_numbers(tmp_path):
    write_h5(tmp_path / "a", id=[2**60 + 1, -1])
    same(tx.read_columns(tmp_path / "a", fill=-1)["id"], [str(2**60 + 1), ""])
    Table({"t": MaskedColumn(IDS, unit="ns")}).write(tmp_path / "b", format="fits")
    same(tx.read_columns(tmp_path / "b")["t"], [2.0**60, 2.0**60, np.nan])
