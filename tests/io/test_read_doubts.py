"""Files that could be read in two ways: we follow what they declare, or refuse."""

import h5py
import numpy as np
import pytest
import xarray as xr
import zarr
from astropy.io import fits
from file_samples import table_hdu, write_h5
from scipy.io import netcdf_file

import tabulax as tx

X, Y = np.array([1.0, 2.0, 4.0]), np.array([10.0, 20.0, 30.0])
GRID = X[:, None] + 100 * Y[None, :]


def text(folder, content):
    (folder / "table").write_text(content)
    return folder / "table"


def test_the_order_of_equally_long_axes_is_refused_until_confirmed(tmp_path):
    path = write_h5(tmp_path / "a", x=X, y=Y, v=GRID)
    with pytest.raises(tx.TableError, match="'x', 'y' are equally long"):
        tx.read(path, ["x", "y"], "v")
    np.testing.assert_array_equal(tx.read(path, ["x", "y"], "v", rows=False).values, GRID)


def test_labels_of_dimensions_settle_the_order(tmp_path):
    with h5py.File(write_h5(tmp_path / "a", x=X, y=Y, v=GRID.T), "a") as file:
        file["v"].dims[0].label, file["v"].dims[1].label = "Y", "X"
    group = zarr.open_group(tmp_path / "b", mode="w")
    group.create_array("v", data=GRID.T.copy(), dimension_names=["y", "x"])
    group["x"], group["y"] = X, Y
    for name in "ab":
        np.testing.assert_array_equal(tx.read(tmp_path / name, ["x", "y"], "v").values, GRID)


@pytest.mark.parametrize("select", [None, {"y": (2.5, 2.75)}])
def test_a_dense_array_may_skip_its_missing_nodes(tmp_path, select):
    values = [[1, np.nan, 3, 4], [5, 6, 7, 8]]
    path = write_h5(tmp_path / "a", x=[0.0, 1.0], y=[1.0, 2.0, 3.0, 4.0], v=values)
    table = tx.read(path, ["x", "y"], "v", missing="skip", select=select)
    assert table.knots("y")[0].tolist()[:2] == [1, 3]


def test_blocks_of_text_keep_their_own_settings(tmp_path):
    blocks = "# mass = 0.5\n# z = 1\n# age L\n1 10\n2 20\n\n# mass = 1\n# z = 1\n1.5 30\n3 40\n"
    table = tx.read(text(tmp_path, blocks), ["mass", "age"], "L")
    assert table.knots("mass").tolist() == [0.5, 1]
    assert np.asarray(table.knots("age")[1]).tolist() == [1.5, 3]
    assert table.attrs["z"] == 1
    assert "mass" not in table.attrs


def test_an_underscore_in_a_group_name_is_not_dropped_from_a_number(tmp_path):
    arrays = {f"{group}/{name}": X for group in ("0_5", "1_0") for name in "xy"}
    table = tx.read(write_h5(tmp_path / "a", **arrays), ["m", "x"], "y")
    assert list(table.knots("m")) == ["0_5", "1_0"]


def test_an_index_beside_groups_that_are_not_numbered_is_doubtful(tmp_path):
    arrays = {f"{group}/{name}": X for group in ("low", "mid", "high") for name in "xy"}
    with pytest.raises(tx.TableError, match="rows=False.*order 'high', 'low', 'mid'"):
        tx.read(write_h5(tmp_path / "a", m=Y, **arrays), ["m", "x"], "y")
    assert tx.read(tmp_path / "a", ["m", "x"], "y", rows=False).values.shape == (3, 3)


def test_gaps_between_rows_are_not_read_as_data(tmp_path):
    flat = np.arange(6.0)
    path = write_h5(tmp_path / "a", m=X[:2], start=[0, 4], count=[2, 2], x=flat, y=flat)
    with pytest.raises(tx.TableError, match="'start' and 'count' disagree"):
        tx.read(path, ["m", "x"], "y")


def test_offsets_that_could_be_starts_or_ends_are_doubtful(tmp_path):
    flat = np.arange(4.0)
    with pytest.raises(tx.TableError, match="could be the starts or the ends.*rows="):
        tx.read(write_h5(tmp_path / "a", m=X, offset=[0, 2, 4], x=flat, y=flat), ["m", "x"], "y")
    for kind, lengths in (("starts", [2, 2, 0]), ("ends", [0, 2, 2])):
        table = tx.read(tmp_path / "a", ["m", "x"], "y", rows=("offset", kind))
        assert table.knots("x").lengths.tolist() == lengths


def test_a_sentinel_given_as_text_is_that_number(tmp_path):
    columns = tx.read_columns(text(tmp_path, "x y\n1 2\n2 -9999.0\n"), fill="-9999")
    np.testing.assert_array_equal(columns["y"], [2, np.nan])


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"fill": {"y": -9999}}, "every column"),
        ({"hdu": 1}, "part="),
        ({"select": (1, 2)}, "select= takes a mapping"),
        ({"units": "K"}, "units= takes a mapping"),
        ({"max_bytes": "1GB"}, "number of bytes"),
    ],
)
def test_a_misused_keyword_is_explained(tmp_path, keywords, message):
    with pytest.raises(tx.TableError, match=message):
        tx.read(text(tmp_path, "x y\n1 2\n2 -9999\n"), "x", "y", **keywords)


@pytest.mark.parametrize("attrs", [{"valid_range": [0, 50]}, {"valid_min": 0, "valid_max": 50}])
def test_numbers_beyond_a_declared_valid_range_are_missing(tmp_path, attrs):
    with h5py.File(write_h5(tmp_path / "a", v=np.array([-1, 50, 51])), "a") as file:
        file["v"].attrs.update(attrs | {"scale_factor": 2.0})
    np.testing.assert_array_equal(tx.read_columns(tmp_path / "a")["v"], [np.nan, 100, np.nan])


def indexed_hdus(path, **pointer):
    """HDUs 2, 3 and 4 hold the rows of m = 10, 20 and 30, which the index lists otherwise."""
    rows = [table_hdu(f"T{m:.0f}", x=("D", X), y=("D", X * m)) for m in Y]
    index = table_hdu("INDEX", m=("D", Y[[2, 0, 1]]), **pointer)
    fits.HDUList([fits.PrimaryHDU(), index, *rows]).writeto(path)
    return path


@pytest.mark.parametrize("first", [0, 1, 2, 3])
@pytest.mark.parametrize(("name", "form"), [("HDU", "J"), ("EXT_NUM", "E")])
def test_an_index_may_count_hdus_from_anywhere(first, name, form, tmp_path):
    path = indexed_hdus(tmp_path / "a", **{name: (form, first + np.array([2, 0, 1]))})
    np.testing.assert_array_equal(tx.read(path, ["m", "x"], "y").values, np.outer(Y, X))


@pytest.mark.parametrize(
    "pointer",
    [{"HDU": ("J", [9, 2, 3])}, {"ID": ("J", [3, 1, 2])}, {"table": ("3A", ["T3O", "T10", "T20"])}],
)
def test_an_index_that_only_seems_to_point_is_doubtful(pointer, tmp_path):
    with pytest.raises(tx.TableError, match="does not match them"):
        tx.read(indexed_hdus(tmp_path / "a", **pointer), ["m", "x"], "y")


def test_an_index_may_give_the_numbers_in_the_names_of_groups(tmp_path):
    arrays = {f"track{n}/{k}": X * (m if k == "y" else 1) for n, m in enumerate(Y) for k in "xy"}
    path = write_h5(tmp_path / "a", m=Y[[2, 0, 1]], track=[2, 0, 1], **arrays)
    np.testing.assert_array_equal(tx.read(path, ["m", "x"], "y").values, np.outer(Y, X))
    path = write_h5(tmp_path / "b", m=Y, extinction=[2, 0, 1], **arrays)
    np.testing.assert_array_equal(tx.read(path, ["m", "x"], "y").values, np.outer(Y, X))


def write_netcdf3(path, kind, stored, **attrs):
    with netcdf_file(path, "w") as file:
        file.createDimension("x", 3)
        file.createVariable("x", "d", ["x"])[:] = X
        variable = file.createVariable("v", kind, ["x"])
        variable[:] = stored
        for key, value in attrs.items():
            setattr(variable, key, value)
    return path


@pytest.mark.parametrize(
    ("kind", "fill"),
    [("h", -32767), ("i", -2147483647), ("f", 9.96921e36), ("d", 9.969209968386869e36)],
)
def test_cells_that_netcdf_never_wrote_are_missing(kind, fill, tmp_path):
    path = write_netcdf3(tmp_path / "a", kind, [10, fill, 30], scale_factor=0.1)
    np.testing.assert_allclose(tx.read_columns(path)["v"], [1, np.nan, 3])
    dataset = xr.load_dataset(path, engine="scipy")
    assert not tx.from_xarray(dataset, "x", "v")(x=1.5) > -np.inf
    path = write_netcdf3(tmp_path / "b", kind, [10, fill, 30], _FillValue=np.array(10, kind))
    np.testing.assert_allclose(tx.read_columns(path)["v"], [np.nan, fill, 30], rtol=1e-6)


def test_the_default_fill_of_bytes_may_be_a_number(tmp_path):
    path = write_netcdf3(tmp_path / "a", "b", [1, -127, 3])
    assert tx.read_columns(path)["v"].tolist() == [1, -127, 3]
    np.testing.assert_array_equal(tx.read_columns(path, fill=-127)["v"], [1, np.nan, 3])
    in_memory = xr.DataArray(np.uint8([0, 255, 1]), {"x": X})
    assert tx.from_xarray(in_memory).values.tolist() == [0, 255, 1]


def indexed_groups(folder, names, **index):
    """Each group's values are the number of the row that it belongs to."""
    with h5py.File(write_h5(folder / "a", **index), "a") as file:
        for row, name in enumerate(names):
            file[f"{name}/x"], file[f"{name}/y"] = [1.0, 2.0], [row, row + 0.0]
    return folder / "a"


@pytest.mark.parametrize(
    ("m", "names"),
    [
        ([-1, -0.5, 0], ["feh_-1.0", "feh_-0.5", "feh_0.0"]),
        ([-1.5, -1, -0.5], ["feh_m1.5", "feh_m1.0", "feh_m0.5"]),
        ([6000, 5000, 4000], ["6000", "5000", "4000"]),
        ([6000, 4000, 5000], ["T-6000", "T-4000", "T-5000"]),
        ([1e-3, 1e-2, 1e-1], ["Z1e-3", "Z1e-2", "Z1e-1"]),
        ([3, 1, 2], ["row_1", "row_2", "row_3"]),
        ([0.5, 1, 2], ["m050", "m100", "m200"]),
    ],
)
def test_groups_named_by_their_values_meet_the_rows_that_hold_them(tmp_path, m, names):
    path = indexed_groups(tmp_path, names, m=np.array(m, float))
    found = tx.read(path, ["m", "x"], "y")(m=np.array(m, float), x=1.0)
    np.testing.assert_allclose(found, [0, 1, 2], atol=1e-6)


def test_groups_named_by_two_values(tmp_path):
    z, m = [0.0, -1.0, 0.0, -1.0], [2.5, 2.5, 0.5, 0.5]
    path = indexed_groups(tmp_path, map("z{}_m{}".format, z, m), z=z, m=m)
    found = tx.read(path, ["z", "m", "x"], "y")(z=np.array(z), m=np.array(m), x=1.0)
    np.testing.assert_array_equal(found, [0, 1, 2, 3])


def test_numbers_in_names_that_go_with_no_column_are_refused(tmp_path):
    path = indexed_groups(tmp_path, ["m200", "m100", "m050"], m=[2, 1, 0.5])
    with pytest.raises(tx.TableError, match="which group.*rows=False"):
        tx.read(path, ["m", "x"], "y")


@pytest.mark.parametrize("width", [2, 3])
def test_a_lone_axis_runs_along_its_own_dimension(tmp_path, width):
    y = np.arange(2.0 * width).reshape(2, width)
    dataset = xr.Dataset({"y": (("a", "b"), y), "w": (("b", "a"), y.T)}, {"a": [0, 1]})
    dataset.to_netcdf(tmp_path / "a.nc")
    for table in (tx.read(tmp_path / "a.nc", "a"), tx.from_xarray(dataset, "a")):
        np.testing.assert_array_equal(table.values["y"], y)
        np.testing.assert_array_equal(table.values["w"], y)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_knot_of_zero_that_has_a_value_is_no_padding(tmp_path, sign):
    x, y = (
        [[3.0, 2, 1, 0], [2, 1, 0, 0], [2, 1, 0, 0]],
        [[1.0, 2, 3, 4], [5, 6, 7, 0], [8, 9, 0, 0]],
    )
    path = write_h5(tmp_path / "a", m=[1, 2, 3], x=sign * np.array(x), y=y)
    found = tx.read(path, ["m", "x"], "y", fill=0)(m=np.array([1.0, 2, 3]), x=0.0)
    np.testing.assert_array_equal(found, [4, 7, np.nan])


def test_values_with_other_padding_add_no_knot_of_zero(tmp_path):
    x, y = [[3.0, 2, 1, 0], [2, 1, 0, 0]], [[1.0, 2, 3, -99], [5, 6, -99, -99]]
    table = tx.read(write_h5(tmp_path / "a", m=[1, 2], x=x, y=y), ["m", "x"], "y", fill=0)
    assert table.bounds("x") == (1, 3)


def test_max_bytes_counts_the_holes(tmp_path):
    diagonal = np.arange(4000.0)
    path = write_h5(tmp_path / "a", a=diagonal, b=diagonal, y=diagonal)
    with pytest.raises(tx.TableError, match="max_bytes"):
        tx.read(path, ["a", "b"], "y", missing="hole", max_bytes=2e7)


def rows_found(path, axis="m"):
    columns = tx.read_columns(path)
    return tx.read(path, [axis, "x"], "y")(**{axis: np.sort(columns[axis]), "x": 1.0}).tolist()


@pytest.mark.parametrize(
    ("names", "index"),
    [
        (["tracks/3", "tracks/1", "tracks/2"], {"track": [3, 1, 2]}),
        (["run_3", "run_1", "run_2"], {"run": [b"3", b"1", b"2"]}),
        (["run_3", "run_1", "run_2"], {"file": [b"out/run_3.dat", b"run_1.dat", b"run_2.dat"]}),
        (["M0p75", "M0p8", "M0p9"], {"M": [0.75, 0.8, 0.9]}),
    ],
)
def test_an_index_is_followed_however_it_spells_the_groups(tmp_path, names, index):
    assert rows_found(indexed_groups(tmp_path, names, m=X, **index)) == [0, 1, 2]


@pytest.mark.parametrize(
    ("names", "index"),
    [
        (["run_2", "run_3", "run_4"], {"logg": [4.0, 3, 2]}),
        (["3", "1", "2"], {"Z": [3, 1, 2]}),
        (["z004", "z008", "z02"], {"Z": [0.004, 0.008, 0.02]}),
        (["M120", "M100", "M080"], {"mass": [1.2, 1, 0.8]}),
    ],
)
def test_numbers_in_names_that_allow_two_orders_are_refused(tmp_path, names, index):
    with pytest.raises(tx.TableError, match="rows=False"):
        tx.read(indexed_groups(tmp_path, names, m=X, **index), ["m", "x"], "y")


def test_an_index_is_paired_by_what_the_groups_repeat(tmp_path):
    path = indexed_groups(tmp_path, ["t1", "t0", "t2"], m=X, mass=Y)
    with h5py.File(path, "a") as file:
        for name, mass in zip(["t1", "t0", "t2"], Y, strict=True):
            file[name].attrs["mass"] = mass
    assert rows_found(path) == [0, 1, 2]
    with h5py.File(path, "a") as file:
        file["mass"][...] = Y * 2
    with pytest.raises(tx.TableError, match="'mass' seems to name"):
        tx.read(path, ["m", "x"], "y")


PAIRS = [("offset", "length"), ("TrackOffset", "TrackLen"), ("start_index", "npts")]


@pytest.mark.parametrize("base", [0, 1])
@pytest.mark.parametrize(("start", "count"), [*PAIRS, ("x_start", "x_count")])
def test_starts_and_counts_place_rows_in_any_order(tmp_path, start, count, base):
    marks = {start: np.array([2, 0]) + base, count: [3, 2]}
    x, y = [0.0, 1, 0, 1, 2], [20.0, 21, 10, 11, 12]
    path = write_h5(tmp_path / "a", m=X[:2], x=x, y=y, **marks)
    table = tx.read(path, ["m", "x"], "y")
    assert table.knots("x").lengths.tolist() == [3, 2]
    assert table.values.tolist() == [10, 11, 12, 20, 21]
    assert [row.tolist() for row in tx.read_columns(path)["y"]] == [[10, 11, 12], [20, 21]]


@pytest.mark.parametrize(
    ("start", "starts", "count"),
    [*((a, [0, 4], b) for a, b in PAIRS), ("offsets", [0, 4], "n"), ("ptr", [0, 4, 8], "counts")],
)
def test_gaps_between_rows_are_left_out_once_confirmed(tmp_path, start, starts, count):
    x, y = [1.0, 2, 3, 0] * 2, [10.0, 11, 12, 0, 20, 21, 22, 0]
    path = write_h5(tmp_path / "a", m=X[:2], x=x, y=y, **{start: starts, count: [3, 3]})
    with pytest.raises(tx.TableError, match=f"disagree.*rows='{count}'"):
        tx.read(path, ["m", "x"], "y")
    assert tx.read(path, ["m", "x"], "y", rows=count).values.tolist() == [y[:3], y[4:7]]
    assert tx.read(path, ["m", "x"], "y", rows=start).values.size == 8


def test_starts_and_ends_may_leave_gaps_too(tmp_path):
    path = write_h5(tmp_path / "a", m=X[:2], start=[4, 0], stop=[6, 2], x=[0.0, 1] * 3, y=[*X, *Y])
    with pytest.raises(tx.TableError, match="rows='stop'"):
        tx.read(path, ["m", "x"], "y")
    assert tx.read(path, ["m", "x"], "y", rows="stop").values.tolist() == [[20, 30], [1, 2]]


def test_starts_beside_the_last_elements(tmp_path):
    path = write_h5(tmp_path / "a", m=X[:2], start=[0, 3], end=[2, 4], x=[*X, *X[:2]], y=[1.0] * 5)
    assert tx.read(path, ["m", "x"], "y").knots("x").lengths.tolist() == [3, 2]


@pytest.mark.parametrize(
    ("arrays", "fill", "lengths"),
    [
        (
            {"nlayers": [2, 3], "x": [[2.0, 1, 0], [3, 2, 1]], "y": [[5.0, 6, 0], [3, 2, 4]]},
            None,
            [2, 3],
        ),
        ({"npts": [2, 3], "x": X, "y": [[5.0, 6, 0], [3, 2, 1]]}, None, [2, 3]),
        ({"x": [[0.0, 1, 2], [0, 0, 0]], "y": [[5.0, 6, 7], [3, 0, 0]]}, 0, [3, 1]),
        ({"x": [[2.0, 1, 0], [3, 2, 1]], "y": [[5.0, 4, 0], [3, 9, 1]]}, 0, [2, 3]),
    ],
)
def test_read_and_read_columns_cut_the_same_padding(tmp_path, arrays, fill, lengths):
    path = write_h5(tmp_path / "a", m=X[:2], **arrays)
    assert tx.read(path, ["m", "x"], "y", fill=fill).knots("x").lengths.tolist() == lengths
    assert tx.read_columns(path, fill=fill)["y"].lengths.tolist() == lengths


def test_a_quantum_number_cuts_no_row_of_a_grid(tmp_path):
    path = write_h5(tmp_path / "a", m=X[:2], n=[2, 3], x=X, y=[[5.0, 6, 0], [3, 2, 1]])
    assert tx.read(path, ["m", "x"], "y").values.tolist() == [[5, 6, 0], [3, 2, 1]]


def test_the_parts_own_numbers_are_joined_in_one_unit(tmp_path):
    hdus = [table_hdu(f"T{k}", x=("D", X), y=("D", Y)) for k in range(2)]
    hdus[0].header["AGE"], hdus[1].header["AGE"] = (500.0, "[Myr] age"), (1.0, "[Gyr] age")
    fits.HDUList([fits.PrimaryHDU(), *hdus]).writeto(tmp_path / "b")
    with h5py.File(indexed_groups(tmp_path, ["t0", "t1"]), "a") as file:
        for name, age, unit in (("t0", 500.0, "Myr"), ("t1", 1.0, "Gyr")):
            file.create_dataset(f"{name}/AGE", data=age).attrs["units"] = unit
    for name in "ab":
        columns = tx.read_columns(tmp_path / name)
        assert (columns["AGE"].tolist(), columns.units["AGE"]) == ([500, 1000], "Myr")


@pytest.mark.parametrize(("name", "x"), [("nobs", X), ("nstars", [X, X])])
def test_one_ordinary_number_beyond_a_count_is_no_padding(tmp_path, name, x):
    y = [[5.0, 6, 7], [3, 2, 1]]
    path = write_h5(tmp_path / "a", m=X[:2], x=x, y=y, **{name: [2, 3]})
    assert tx.read(path, ["m", "x"], "y").values.tolist() == y


def test_starts_and_counts_move_only_their_own_arrays(tmp_path):
    lines = {"line_start": [2, 0], "line_count": [3, 2], "line_E": [1.0, 2, 3, 4, 5]}
    rest = {"cont_start": [0, 1], "cont_count": [1, 4], "cont_E": [10.0, 11, 12, 13, 14]}
    columns = tx.read_columns(write_h5(tmp_path / "a", **lines, **rest))
    assert columns["line_E"].values.tolist() == [3, 4, 5, 1, 2]
    assert [row.tolist() for row in columns["cont_E"]] == [[10], [11, 12, 13, 14]]


@pytest.mark.parametrize(("base", "last"), [(0, 0), (0, 1), (1, 1)])
def test_shuffled_rows_may_end_on_their_last_elements(tmp_path, base, last):
    marks = {"x_start": np.array([2, 0]) + base, "x_end": np.array([5, 2]) + base - last}
    path = write_h5(tmp_path / "a", m=X[:2], x=[*X[:2], *X], y=np.arange(5.0), **marks)
    assert tx.read(path, ["m", "x"], "y").values.tolist() == [2, 3, 4, 0, 1]


def test_starts_that_may_count_from_zero_or_one_are_refused(tmp_path):
    path = write_h5(tmp_path / "a", m=X[:2], start=[1, 4], count=[2, 2], x=[*X, *X], y=[*Y, *Y])
    with pytest.raises(tx.TableError, match="two ways"):
        tx.read(path, ["m", "x"], "y", rows="count")


@pytest.mark.parametrize("keys", [[b"c", b"a", b"b"], [2**61 + 3, 2**61 + 1, 2**61 + 2]])
@pytest.mark.parametrize("as_dataset", [False, True])
def test_an_index_is_paired_by_text_and_identifiers(tmp_path, keys, as_dataset):
    path = indexed_groups(tmp_path, ["g2", "g0", "g1"], m=X, star=keys)
    with h5py.File(path, "a") as file:
        for name, key in zip(["g2", "g0", "g1"], keys, strict=True):
            (file[name] if as_dataset else file[name].attrs)["star"] = key
    assert tx.read(path, ["m", "x"], "y")(m=X, x=1.0).tolist() == [0, 1, 2]
