"""Files that could be read in two ways: we follow what they declare, or say that we guessed."""

import h5py
import numpy as np
import pytest
import zarr
from file_samples import write_h5

import tabulax as tx

X, Y = np.array([1.0, 2.0, 4.0]), np.array([10.0, 20.0, 30.0])
GRID = X[:, None] + 100 * Y[None, :]


def text(folder, content):
    (folder / "table").write_text(content)
    return folder / "table"


def test_the_order_of_equally_long_axes_is_a_guess_until_confirmed(tmp_path):
    path = write_h5(tmp_path / "a", x=X, y=Y, v=GRID)
    with pytest.warns(tx.TableWarning, match="'x', 'y' are equally long"):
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
    with pytest.warns(tx.TableWarning, match="order 'high', 'low', 'mid'"):
        tx.read(write_h5(tmp_path / "a", m=Y, **arrays), ["m", "x"], "y")


def test_gaps_between_rows_are_not_read_as_data(tmp_path):
    flat = np.arange(6.0)
    path = write_h5(tmp_path / "a", m=X[:2], start=[0, 4], count=[2, 2], x=flat, y=flat)
    with pytest.raises(tx.TableError, match="'start' and 'count' disagree"):
        tx.read(path, ["m", "x"], "y")


def test_offsets_that_could_be_starts_or_ends_are_doubtful(tmp_path):
    flat = np.arange(4.0)
    with pytest.warns(tx.TableWarning, match="could be their starts"):
        tx.read(write_h5(tmp_path / "a", m=X, offset=[0, 2, 4], x=flat, y=flat), ["m", "x"], "y")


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
