"""`tabulax info` and `tabulax convert`."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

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
        ("isochrones/BHAC15_iso.2mass.txt", {"t", "M/Ms"}),
        ("curves/UM669_nF.fits", {"LINEAR"}),
        ("curves/filter_library.h5", {"part", "wavelength"}),
        ("containers/example_field_0.zarr3", {"lat", "lon"}),
        ("containers/DSG_timeSeries_indexed.nc", {"station_name", "time"}),
    ],
)
def test_info_finds_the_axes_of_real_files(name, axes, shared, capsys):
    call = run(capsys, "info", shared / "data" / name)[1].splitlines()[-1]
    assert set(eval(call.partition("axes=")[2].partition(", values")[0])) == axes


@pytest.mark.parametrize("suffix", ["h5", "zarr", "fits"])
def test_convert_writes_a_file_that_load_read_and_info_know(suffix, tmp_path, capsys):
    out = tmp_path / f"out.{suffix}"
    words = ["convert", write_sample("h5-offsets", tmp_path), out, "--axes", "mass", "age"]
    assert run(capsys, *words)[0] == 0
    assert_is_sample(tx.load(out))
    assert_is_sample(tx.read(out, ["mass", "age"], "L"), column=None)
    assert_is_sample(suggested(run(capsys, "info", out)[1]))
    with pytest.raises(tx.TableError, match="saved with the axes"):
        tx.read(out, ["age", "mass"])
    words += ["--select", "mass=1:2", "--outside", "age=clamp"]
    assert [run(capsys, *words, *extra)[0] for extra in ([], ["--overwrite"])] == [1, 0]
    assert np.asarray(tx.read(out).knots("mass")).tolist() == [1, 2]
    assert float(tx.read(out)(mass=1.0, age=99.0)["L"]) == 29


def test_convert_loses_no_digits(tmp_path, capsys):
    path = write_h5(tmp_path / "a", x=[0.0, 1.0], y=[0.1, 1e300])
    assert run(capsys, "convert", path, tmp_path / "out.h5", "--axes", "x", "--fill", -1e30)[0] == 0
    with jax.enable_x64(True):
        assert np.asarray(tx.load(tmp_path / "out.h5").values["y"]).tolist() == [0.1, 1e300]


def test_errors_are_one_line(tmp_path, capsys):
    sample = write_sample("fits-P", tmp_path)
    named = shutil.copy(sample, tmp_path / "a.fits")
    for words in (
        ["info", tmp_path / "absent"],
        ["info", tmp_path],
        ["convert", sample, tmp_path / "out.h5", "--axes", "mass", "time"],
        ["convert", sample, tmp_path / "out.h5"],
        ["convert", sample, sample, "--axes", "mass,age"],
        ["convert", named, named, "--axes", "mass,age", "--overwrite"],
    ):
        status, output, errors = run(capsys, *words)
        assert (status, output, errors.count("\n")) == (1, "", 1)
    done = subprocess.run([sys.executable, "-m", "tabulax", "convert"], capture_output=True)
    assert (done.returncode, done.stderr.count(b"\n")) == (2, 1)


def test_convert_never_replaces_a_file_that_a_pattern_matches(tmp_path, capsys):
    for name in ("m1.h5", "m2.h5"):
        write_h5(tmp_path / name, x=[0.0, 1.0], y=[1.0, 2.0])
    words = ["convert", tmp_path / "m?.h5", tmp_path / "m1.h5", "--overwrite", "--axes", "m", "x"]
    assert "also what is read" in run(capsys, *words)[2]


def test_the_flags_for_text(tmp_path, capsys):
    (tmp_path / "a").write_text("junk 1\nT;k\nremark;here\n1.000;5\n2.000;6\n")
    flags = ["--skip", 1, "--header", 2, "--decimal", ",", "--fill", "nan"]
    output = run(capsys, "info", tmp_path / "a", *flags)[1]
    assert "a record for each node" in output
    assert suggested(output).knots("T").tolist() == [1000, 2000]


def test_users_text_stays_text(tmp_path):
    (tmp_path / "a").write_text("\U0001d706,y\x1b[31m\n1,2\n3,4\n", encoding="utf-8")
    command = [sys.executable, "-m", "tabulax", "info", tmp_path / "a"]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert b"\x1b" not in output
    assert suggested(output.decode("cp1252")).axes == ("\U0001d706",)


@pytest.mark.parametrize(
    ("name", "reader"),
    [
        ("examples/toy.pha", "read_spectrum"),
        ("examples/toy.rmf", "read_response"),
        ("examples/toy.arf", "read_response"),
        ("examples/history.data", "read_mesa"),
        ("examples/tracks/*.eep", "read_mist"),
        ("apec/apec_excerpt_line.fits.gz", "read_apec"),
    ],
)
def test_info_names_the_reader_of_a_standard_file(name, reader, capsys):
    output = run(capsys, "info", next((Path(__file__).parents[2] / "data").glob(name)))[1]
    assert f"tx.astro.{reader}(" in output
    assert reader == "read_apec" or suggested(output) is not None


@pytest.mark.parametrize("labels", [[b"814", b"606"], [2**60 + 1, 2**60 + 2]])
def test_convert_selects_labels_that_look_like_numbers(labels, tmp_path, capsys):
    path = write_h5(tmp_path / "a", band=np.repeat(labels, 2), x=[0.0, 1] * 2, y=[1.0, 2, 3, 4])
    flags = "--axes", "band", "x", "--method", "band=exact", "--select", f"band={int(labels[0])}"
    assert run(capsys, "convert", path, tmp_path / "b.h5", *flags)[0] == 0
    with jax.enable_x64(True):
        assert tx.load(tmp_path / "b.h5").values["y"].tolist() == [[1, 2]]
