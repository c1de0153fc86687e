"""`tabulax info` and `tabulax convert`."""

import subprocess
import sys

import jax
import numpy as np
import pytest
from file_samples import LAYOUTS, assert_is_sample, write_h5, write_sample

import tabulax as tx
from tabulax._cli import main


def run(capsys, *words):
    status = main(list(map(str, words)))
    return status, *capsys.readouterr()


def suggested(output):
    return eval(output.splitlines()[-1], {"tx": tx})


@pytest.mark.parametrize("layout", LAYOUTS)
def test_info_describes_the_rows_and_suggests_a_call_that_works(layout, tmp_path, capsys):
    status, output, _ = run(capsys, "info", write_sample(layout, tmp_path))
    assert status == 0
    assert "4 rows of 2 to 5; padding would waste 40%" in output
    table = suggested(output)
    assert table.axes[1:] == ("age",)
    assert list(table.values) == ["L"]


def test_info_on_grids_and_text(tmp_path, capsys):
    path = write_h5(tmp_path / "a", x=[1, 2], y=[1, 2, 3], v=np.ones((2, 3)))
    assert suggested(run(capsys, "info", path)[1]).axes == ("x", "y")
    assert "2 x 3" in run(capsys, "info", path, "--max-bytes", 10)[1]
    (tmp_path / "b").write_text("E [keV];sigma\n1;2,5\n2;-99\n")
    output = run(capsys, "info", tmp_path / "b", "--fill", -99)[1]
    assert "keV" in output
    assert "(1 missing)" in output
    assert suggested(output).axes == ("E",)


@pytest.mark.parametrize(
    ("name", "axes"),
    [
        ("grids/CloudyData_noUVB.h5", {"hden", "Temperature"}),
        ("grids/claret2017_table25.fits", {"logg", "Teff", "Z", "xi"}),
        ("curves/filter_library.h5", {"part", "wavelength"}),
        ("containers/example_field_0.zarr3", {"lat", "lon"}),
        ("containers/trajectory_resources_ir-multiple.nc", {"trajectory_name", "time"}),
    ],
)
def test_info_finds_the_axes_of_real_files(name, axes, shared, capsys):
    call = run(capsys, "info", shared / "data" / name)[1].splitlines()[-1]
    assert set(eval(call.partition("axes=")[2].partition(", values")[0])) == axes


def test_convert_hands_save_the_table_in_double_precision(tmp_path, capsys, monkeypatch, x64):
    saved = []
    monkeypatch.setattr(tx, "save", lambda *given, overwrite: saved.append(given), raising=False)
    words = ["convert", write_sample("h5-offsets", tmp_path), tmp_path / "out.h5"]
    words += ["--axes", "mass", "age"]
    with jax.enable_x64(False):
        assert run(capsys, *words)[0] == 0
        assert run(capsys, *words, "--select", "mass=1:2", "--outside", "age=clamp")[0] == 0
    (whole, path), (part, _) = saved
    assert_is_sample(whole)
    assert (path, whole.values["L"].dtype) == (str(tmp_path / "out.h5"), np.float64)
    assert np.asarray(part.knots("mass")).tolist() == [1, 2]
    assert float(part(mass=1.0, age=99.0)["L"]) == 29


def test_errors_are_one_line(tmp_path, capsys):
    sample = write_sample("fits-P", tmp_path)
    for words in (
        ["info", tmp_path / "absent"],
        ["info", tmp_path],
        ["convert", sample, tmp_path / "out.h5", "--axes", "mass", "time"],
        ["convert", sample, tmp_path / "out.h5"],
        ["convert", sample, sample, "--axes", "mass,age"],
    ):
        status, output, errors = run(capsys, *words)
        assert (status, output, errors.count("\n")) == (1, "", 1)
    done = subprocess.run([sys.executable, "-m", "tabulax", "convert"], capture_output=True)
    assert (done.returncode, done.stderr.count(b"\n")) == (2, 1)
