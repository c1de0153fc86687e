"""Files as pandas, astropy, xarray, NumPy and Fortran write them, against what was written."""

import re

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from astropy import units as u
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.table import MaskedColumn, QTable, Table
from astropy.time import Time
from file_samples import as_lists, write_h5

import tabulax as tx

X, Y = np.array([1.0, 2.0, 3.0]), np.array([10.5, 20.5, 30.5])
same = np.testing.assert_array_equal


@pytest.fixture
def path(tmp_path):
    return tmp_path / "table"


@pytest.mark.parametrize("header", ["", "a b c"])
@pytest.mark.parametrize("form", ["%10.3E", "%8.3f"])
@pytest.mark.parametrize("signs", ["---+++", "++++--", "+-----", "+-+-+-"])
def test_fortran_fields_that_touch(path, signs, form, header):
    values = np.array([float(f"{sign}100.5") for sign in signs])
    written = np.c_[1.5 + np.arange(6), values, np.arange(6) / 4]
    np.savetxt(path, written, form, delimiter="", header=header)
    found = tx.read_columns(path, names=None if header else [*"abc"])
    same(np.transpose([*found.values()]), written)


def test_fields_that_cannot_be_told_apart_are_no_title(path):
    path.write_text("1.0E+001.0E+00\n2.0E+00 0.5\n3.0E+00 0.5\n")
    with pytest.raises(tx.TableError, match="line 1"):
        tx.read_columns(path, names=["a", "b"])


@pytest.mark.parametrize("title", ["", "Counts in 2 bins\n", "Area = 2.0 deg2\n"])
@pytest.mark.parametrize("bins", [["0.5-2.0", "2.0-8.0"], ["1.0E+00-2.0E+00", "2.0E+00-4.0E+00"]])
def test_a_range_stays_a_label(path, title, bins):
    path.write_text(f"{title}band N flux\n{bins[0]} 3 1.5\n{bins[1]} 4 2.5\n")
    same(tx.read_columns(path)["band"], bins)


def test_fields_that_touch_on_every_line_are_counted_by_names(path):
    path.write_text("z bin N\n 1.000-2.000 3.000\n 2.000-3.000 4.000\n")
    with pytest.raises(tx.TableError, match="names="):
        tx.read_columns(path)
    same(tx.read_columns(path, names=[*"xyz"])["y"], [-2, -3])


@pytest.mark.parametrize("index", [None, [8, 9, 10], ["Vega", "Sun", "Sirius"]])
@pytest.mark.parametrize("names", [["Teff", "log g", "BC"], ["x", "y", "z"], ["a b", "c d", "e"]])
def test_a_printed_data_frame(path, names, index):
    frame = pd.DataFrame(np.c_[1000 * X, Y, -X / 8], index, names)
    frame.to_string(path)
    found = tx.read_columns(path)
    assert list(found) == ["col1", *names]
    same(np.transpose([found[name] for name in names]), frame)


@pytest.mark.parametrize("index", [False, True])
def test_the_numbers_that_pandas_gives_unnamed_columns_are_no_record(path, index):
    pd.DataFrame(np.c_[X, Y]).to_csv(path, index=index)
    names = ["i", "a", "b"][not index :]
    with pytest.raises(tx.TableError, match="skip=1"):
        tx.read_columns(path, names=names)
    same(tx.read_columns(path, names=names, skip=1)["b"], Y)


def test_a_header_without_the_delimiter_is_taken_when_it_is_asked_for(path):
    np.savetxt(path, np.c_[X, Y], delimiter=",", header="wave flux")
    same(tx.read(path, "wave", "flux").values, Y)
    same(tx.read_columns(path, header=1)["flux"], Y)
    with pytest.raises(tx.TableError, match="header="):
        tx.read_columns(path)


@pytest.mark.parametrize(
    ("head", "names"),
    [
        ("# [01        X]   [02        Y]", ["X", "Y"]),
        ("# 1 time    2 mass", ["1 time", "2 mass"]),
        ("3.6 um  4.5 um", ["3.6 um", "4.5 um"]),
        ("#   1 T temperature (K)\n#   2 P pressure (bar)\nT P", ["T", "P"]),
        ("  i wave", ["i", "wave"]),
    ],
)
def test_numbers_and_blanks_among_names(path, head, names):
    path.write_text(head + "\n1 10.500\n2 20.500\n3 30.500\n")
    found = tx.read_columns(path)
    assert list(found) == names
    same(list(found.values()), [X, Y])


def test_the_legend_of_one_column_is_no_header(path):
    path.write_text("#   1 NUMBER  Number\n#   2 FLUX  Isophotal flux  [count]\n1 2.5 3\n2 4.5 5\n")
    with pytest.raises(tx.TableError, match="names="):
        tx.read_columns(path)


def test_markdown_with_short_rules(path):
    path.write_text("| M | L |\n|--:|:-:|\n| 1 | 10.5 |\n| 2 | 20.5 |\n")
    same(tx.read_columns(path)["L"], Y[:2])


def test_a_second_table_of_the_same_width_names_its_header(path):
    path.write_text("version z mass\n15 0.02 1.0\n\nmodel age L\n1 10.0 0.1\n2 20.0 0.2\n")
    with pytest.raises(tx.TableError, match="header=4"):
        tx.read_columns(path)
    same(tx.read_columns(path, header=4)["age"], [10, 20])


def blocks(path, first, second):
    path.write_text(f"# t L\n# {first}\n0 1\n1 2\n# {second}\n0 2\n1 3\n")
    return tx.read_columns(path)


@pytest.mark.parametrize("form", ["{}", "# {}", "/ [{}] of the star", "! {} old", "(in {})"])
@pytest.mark.parametrize("units", [("Gyr", "Myr"), ("GYR", "MYR"), ("gyrs", "myr")])
def test_the_unit_of_a_setting(path, form, units):
    found = blocks(path, f"age = 1 {form.format(units[0])}", f"age = 500 {form.format(units[1])}")
    same(found["age"], [1, 1, 0.5, 0.5])


def test_what_follows_a_setting(path):
    assert blocks(path, "log T = 4 (K)", "log T = 5 (K)").units == {"log T": "dex(K)"}
    assert blocks(path, "m = 1 / a dwarf", "m = 2 # a giant").units == {}
    same(blocks(path, 'title: "sin(x)"', 'title: "cos(x)"')["title"][1:3], ["sin(x)", "cos(x)"])
    assert blocks(path, "age = 1 # min", "age = 2 # max").units == {}
    assert blocks(path, "m = 1 # G", "m = 2 # in a cluster").units == {}
    same(blocks(path, "age = 30 mins", "age = 2 hrs")["age"][1:3], [30, 120])
    same(blocks(path, "age = 5 million years", "age = 2 billion years")["age"][1:3], [5, 2000])
    same(blocks(path, "age= 0.1   2 points", "age= 0.2   2 points")["age"][1:3], [0.1, 0.2])


def test_a_quantity_in_ecsv_metadata_is_an_axis_with_its_unit(tmp_path):
    for number, age in enumerate([500 * u.Myr, 1 * u.Gyr]):
        Table({"x": X, "y": Y + number}, meta={"age": age}).write(tmp_path / f"{number}.ecsv")
    table = tx.read(tmp_path / "?.ecsv", ["age", "x"], "y")
    same(table.knots("age"), [500, 1000])
    assert table.units == {"age": "Myr"}


def test_ecsv_gives_the_plain_columns_of_astropys_objects(path):
    objects = {"t": Time(60000 + X, format="mjd"), "sky": SkyCoord(X, Y, unit="deg")}
    table = QTable(objects | {"m": Y * u.ABmag, "y": MaskedColumn(Y, mask=[0, 1, 0])})
    table.write(path, format="ascii.ecsv", serialize_method={"y": "data_mask"})
    found = tx.read_columns(path)
    same(list(found.values()), [60000 + X, X, Y, Y, [10.5, np.nan, 30.5]])
    assert found.units == {"sky.ra": "deg", "sky.dec": "deg", "m": "mag(AB)"}
    assert not found.attrs.keys() - {"source"}


@pytest.mark.filterwarnings("ignore::astropy.utils.exceptions.AstropyUserWarning")
def test_units_that_fits_cannot_spell(path):
    long = "a_name_so_long_that_astropy_continues_its_line_on_the_next_card"
    units = {long: u.electron / u.s, "m": u.ABmag, "g": u.dex(u.cm / u.s**2)}
    QTable({name: Y * unit for name, unit in units.items()}).write(path, format="fits")
    assert {name: u.Unit(unit) for name, unit in tx.read_columns(path).units.items()} == units


@pytest.mark.parametrize("writer", ["to_netcdf", "to_zarr"])
@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_not_a_time_is_missing(path, writer):
    times = pd.to_datetime(["2020-01-01", None, "2020-01-03"])
    getattr(xr.Dataset({"t": ("x", times)}, {"x": X}), writer)(path)
    same(tx.read_columns(path)["t"], [0, np.nan, 2])


def test_a_value_of_zero_makes_no_count_of_a_quantum_number(path):
    write_h5(path, m=[1.0, 2], n=[2, 3], w=[X, X], f=[[1.0, 2, 0], [4, 5, 6]])
    same(tx.read_columns(path)["w"], [X, X])


def test_counted_rows_that_run_down_the_columns(path):
    x = np.transpose([[1.0, 2, 0], [1, 2, 3]])
    write_h5(path, m=[1.0, 2], npts=[2, 3], x=x, y=10 * x)
    assert as_lists(tx.read_columns(path)["y"]) == [[10, 20], [10, 20, 30]]
    same(tx.read(path, ["m", "x"], "y").values, [10, 20, 10, 20, 30])


@pytest.mark.parametrize("scale", [1, 100])
def test_an_image_beside_the_counts_in_its_columns_stays_whole(path, scale):
    image = scale * np.array([[1, 0, 2], [0, 1, 1], [2, 1, 0], [0, 0, 1], [1, 0, 0]])
    write_h5(path, image=image, counts=image.sum(axis=0))
    same(tx.read_columns(path)["image"], image)


def test_a_decimal_in_a_files_name_is_no_suffix(tmp_path):
    for name in ("m0.5", "m2.0"):
        np.savetxt(tmp_path / name, np.c_[X, Y], header="x y")
    same(tx.read_columns(tmp_path / "m*")["part"], ["m0.5", "m2.0"])


def test_counted_rows_on_a_grid(path):
    counts = np.array([[3, 2, 4], [1, 4, 2]])
    x = np.where(np.arange(4) < counts[..., None], np.arange(1.0, 5), 0)
    write_h5(path, z=[0.0, 1], m=X, counts=counts, x=x, y=10 * x)
    expected = [list(range(10, 10 * count + 1, 10)) for count in counts.flat]
    assert as_lists(tx.read_columns(path)["y"]) == expected
    same(tx.read(path, ["z", "m", "x"], "y").values, np.concatenate(expected))


def test_a_grid_of_text_is_refused_as_values(path):
    write_h5(path, m=[1.0, 2], x=X, kind=np.full((2, 3), b"dwarf"))
    with pytest.raises(tx.TableError, match="must be real numbers"):
        tx.read(path, ["m", "x"], "kind")


@pytest.mark.parametrize(
    "text",
    [
        "M,L\n1.0,2.0\n2.0,3.0\nM,L,T\n4.0,5.0,0.1\n5.0,6.0,0.1\n",
        "M L T\n1.0 2.0 0.1\nM L\n4.0 5.0\n5.0 6.0\n",
        "M;L\n1,5;2,5\n\nM L T\n4.0 5.0 0.1\n5.0 6.0 0.1\n",
        "id M\nsun 1.0\nid M L\nvega 4.0 5.0\nrigel 5.0 6.0\n",
        "# age = 1\n# M L\n1.0 2.0\n# age = 2\n# M L T\n4.0 5.0 0.1\n5.0 6.0 0.1\n",
        "# M L T\n 1.00012.000 5.000\n# M L T\n 4.000 5.000 5.000\n 5.000 6.000 5.000\n",
    ],
)
def test_records_above_a_header_of_another_width_are_no_titles(path, text):
    path.write_text(text)
    for read in (lambda: tx.read(path, "M", "L"), lambda: tx.read_columns(path)):
        with pytest.raises(tx.TableError, match="header=") as refusal:
            read()
    header = int(re.findall(r"header=(\d+)", str(refusal.value))[-1])
    same(tx.read_columns(path, header=header)["L"], [5, 6])


def test_a_data_frame_that_pandas_wraps_loses_no_columns(path):
    frame = pd.DataFrame({f"column_{k}": X + k for k in range(10)})
    path.write_text(frame.to_string(line_width=70))
    with pytest.raises(tx.TableError, match="header="):
        tx.read_columns(path)
    same(tx.read(path, "column_8", "column_9").values, X + 9)


@pytest.mark.parametrize(
    "head",
    [
        *("mass 0.6\nZ 0.02", "0.6\n0.02", "Track of M and L\nVersion 2", "M L\nage = 2"),
        *("# L table\nNGC 1068", "L table\n12 March 2020", "RA 12 30 45.2\nDec -12 20 11"),
    ],
)
def test_titles_may_hold_numbers(path, head):
    path.write_text(f"{head}\nM L T\n4.0 5.0 0.1\n5.0 6.0 0.1\n")
    same(tx.read_columns(path)["L"], [5, 6])


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (" 1.000-2.000 sun\n 2.000 3.000 vega\n 3.000 4.000 sirius\n", "abn"),
        ("   1-100\n   2 -30\n   3  40\n   4  50\n", "ab"),
    ],
)
def test_a_first_record_of_touching_fields_is_no_title(path, text, names):
    path.write_text(text)
    with pytest.raises(tx.TableError, match="line 1"):
        tx.read_columns(path, names=[*names])


@pytest.mark.parametrize("width", [2, 3])
def test_fields_that_touch_from_some_record_on(path, width):
    written = np.c_[1.5 + np.arange(100), 10.5 - np.arange(100), np.ones(100)][:, :width]
    np.savetxt(path, written, "%11.4E", delimiter="", header=" ".join("tLT"[:width]))
    same(np.transpose([*tx.read_columns(path).values()]), written)


def test_pandas_numbers_the_columns_over_integers_too(path):
    pd.DataFrame({0: [1, 2, 3], 1: Y}).to_csv(path, index=False)
    with pytest.raises(tx.TableError, match="skip=1"):
        tx.read_columns(path, names=["x", "y"])


def test_later_headers_without_the_delimiter_are_checked(path):
    first = "# age = 1\n# M [Msun] L\n1.0,2.0\n2.0,3.0\n# age = 2\n"
    path.write_text(first + "# M [Msun] R\n1.0,30.0\n2.0,40.0\n")
    with pytest.raises(tx.TableError, match="other columns"):
        tx.read(path, ["age", "M"], "L")
    path.write_text(first + "# L M [Msun]\n30.0,1.0\n40.0,2.0\n")
    found = tx.read_columns(path, header=2)
    same(found["L"], [2, 3, 30, 40])
    assert found.units == {"M": "Msun"}


@pytest.mark.parametrize(
    "form", ["{}", "({})", "[{}]", "# {}", "{} at rest", "# in {}", "{} n = 3"]
)
@pytest.mark.parametrize(
    "unit", ["km s-1", "km / s", "erg s^-1 cm^-2", "K km/s", "h**-1 Mpc", "/Mpc"]
)
def test_a_compound_unit_of_a_setting_stays_whole(path, form, unit):
    found = blocks(path, f"v = 1 {form.format(unit)}", f"v = 2 {form.format(unit)}")
    assert found.units == {"v": unit}


@pytest.mark.parametrize(
    ("first", "second", "ratio"),
    [
        ("age in Myr", "age in Gyr", 1000),
        ("age [Myr]", "age [Gyr]", 1000),
        ("age (Myr)", "age (Gyr)", 1000),
        ("hours", "days", 24),
        ("sec", "minutes", 60),
    ],
)
def test_units_in_remarks_are_converted(path, first, second, ratio):
    same(blocks(path, f"age = 5 # {first}", f"age = 2 # {second}")["age"][1:3], [5, 2 * ratio])


def test_a_remark_that_may_be_a_unit(path):
    with pytest.raises(tx.TableError, match="other words, units"):
        blocks(path, "age = 5 # sec", "age = 2 # min")
    with pytest.raises(tx.TableError, match="cannot be converted"):
        blocks(path, "k = 5 / Mpc", "k = 2 / kpc")
    assert blocks(path, "m = 5 (K band)", "m = 6 # flux in K").units == {}


def test_square_arrays_are_cut_along_their_named_dimension(path):
    rows = [[1, 2, 3, 4], [1.5, 2.5, 3.5], [2, 3, 4], [2.5, 3.5, 4.5]]
    x = np.array([np.pad(row, (0, 4 - len(row))) for row in rows]).T
    variables = {"x": (("knot", "m"), x), "y": (("knot", "m"), 2 * x)}
    xr.Dataset(variables | {"counts": ("m", [4, 3, 3, 3])}).to_netcdf(path)
    for how in (None, "counts"):
        assert as_lists(tx.read_columns(path, rows=how)["x"]) == rows


def test_new_names_keep_a_mask(path):
    table = Table({"x": X, "f": MaskedColumn(Y, mask=[0, 1, 0])})
    table.write(path, format="ascii.ecsv", serialize_method="data_mask")
    same(tx.read_columns(path, names=["a", "b"])["b"], [10.5, np.nan, 30.5])


def test_astropys_metadata_in_hdf5(path):
    for name, age in {"a": 500 * u.Myr, "b": 1 * u.Gyr}.items():
        table = QTable({"x": X, "y": Y * u.K}, meta={"age": age})
        table.write(path, format="hdf5", path=name, append=True, serialize_meta=True)
    found = tx.read(path, ["age", "x"], "y")
    same(found.knots("age"), [500, 1000])
    assert found.units == {"age": "Myr", "y": "K"}
    same(tx.read_columns(path)["age"], [500, 1000])


@pytest.mark.parametrize(
    ("text", "unit"),
    [
        *((f"# {remark}", "dex(yr)") for remark in ("log age in yr", "log10(age) [yr]", "log(yr)")),
        *((cut, None) for cut in ("g/cc", "erg/s/cm2/Ang", "# in Msun (x 1e10)", "# ratio [C/H]")),
        ("km per s", "km / s"),
        ("# mass in Msun per yr", "Msun / yr"),
        ("bar H2/He", "bar"),
        ("Gyr / age of the star", "Gyr"),
    ],
)
def test_a_settings_unit_is_whole_or_absent(path, text, unit):
    assert blocks(path, f"v = 4 {text}", f"v = 5 {text}").units.get("v") == unit


@pytest.mark.parametrize(("decimal", "thousands"), [",.", ".,"])
def test_the_decimal_mark_holds_for_settings_and_fill(path, decimal, thousands):
    text = "# Z = 1d250\n# Teff = 3t500 K\nx;y\n1;1d5\n2;-99d90\n# Teff = 4t500 K\n1;1t000\n"
    path.write_text(text.replace("d", decimal).replace("t", thousands))
    found = tx.read_columns(path, decimal=decimal, fill=f"-99{decimal}9")
    same([found["Teff"], found["y"]], [[3500, 3500, 4500], [1.5, np.nan, 1000]])
    assert found.attrs["Z"] == 1.25


def test_a_scalar_in_each_file_is_a_column(tmp_path):
    for m in (1.0, 2.0):
        xr.Dataset({"y": ("x", m * Y)}, {"x": X, "m": m}).to_netcdf(tmp_path / f"{m}.nc")
    found = tx.read_columns(tmp_path / "*.nc")
    same(found["m"], [1, 2])
    same(as_lists(found["y"]), [Y, 2 * Y])


def test_a_knot_that_fill_blanks_names_fill(path):
    path.write_text("feh,y\n-2,1\n-1,3\n0,-1\n")
    with pytest.raises(tx.TableError, match="fill= holds for axes too"):
        tx.read(path, "feh", "y", fill=-1)


def test_a_map_across_longitude_zero_does_not_bridge_the_rest_of_the_sky(path):
    cards = {"CTYPE1": "GLON-CAR", "CTYPE2": "GLAT-CAR", "CRVAL1": 0.0, "CRVAL2": 0.0}
    cards |= {"CRPIX1": 2.5, "CRPIX2": 1.0, "CDELT2": 1.0}
    image = np.tile(np.arange(4.0), (2, 1))
    fits.writeto(path, image, fits.Header(cards | {"CDELT1": -1.0}))
    table = tx.read(path, ["axis2", "axis1"], "image")
    np.testing.assert_allclose(table(axis2=0.5, axis1=[0, -1, 90]), [1.5, 2.5, np.nan], 1e-6)
    fits.writeto(path, image, fits.Header(cards | {"CDELT1": -90.0}), overwrite=True)
    np.testing.assert_allclose(tx.read_columns(path)["GLON-CAR"], [135, 45, 315, 225])


def test_files_that_count_time_from_different_epochs(tmp_path):
    for day in (1, 2):
        dates = pd.date_range(f"2020-01-0{day}", periods=3, freq="6h")
        xr.Dataset({"y": ("time", Y)}, {"time": dates}).to_netcdf(tmp_path / f"{day}.nc")
    found = tx.read_columns(tmp_path / "?.nc")
    assert found.units["time"].startswith("hours since 2020-01-01")
    assert as_lists(found["time"]) == [[0, 6, 12], [24, 30, 36]]


def test_pandas_own_types_in_xarray(x64):
    dates = pd.date_range("1970-01-01", periods=3, freq="h", tz="Etc/GMT+5")
    zoned = tx.from_xarray(xr.DataArray(Y, {"t": dates}))
    same(zoned.knots("t"), 3600 * np.array([5, 6, 7]))
    columns = {"n": pd.array([1, None, 3], "Int64"), "kind": pd.Categorical([*"aba"])}
    dataset = pd.DataFrame(columns, pd.Index(X, name="x")).to_xarray()
    same(tx.from_xarray(dataset, "x", "n")(x=X), [1, np.nan, 3])
    binned = tx.from_xarray(xr.DataArray(Y, {"b": X}).groupby_bins("b", [0, 2, 4]).mean())
    assert binned(b_bins="(0, 2]") == 15.5


def test_a_soft_link_to_astropys_table_keeps_its_units(path):
    QTable({"y": Y * u.K}).write(path, format="hdf5", path="d/t", serialize_meta=True)
    with h5py.File(path, "a") as file:
        file["s"] = h5py.SoftLink("/d/t")
    assert tx.read_columns(path, part="s").units == {"y": "K"}
