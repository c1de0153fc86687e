import gzip
import re

import astropy.units as u
import jax
import numpy as np
import pytest
from helpers import close

import tabulax as tx
from tabulax.astro import read_mesa, read_mist


def track(path, mass, ages, feh=0.0, points=None, spin=0.4, alpha=0.0):
    """A track whose log_L is its EEP plus ten times its metallicity."""
    rule = "# " + "-" * 60
    lines = [
        "# MIST version number  = 1.2",
        "# MESA revision number =     7503",
        rule,
        "#  Yinit        Zinit   [Fe/H]   [a/Fe]  v/vcrit",
        f"# 0.2703  1.42857E-02  {feh:.2f}     {alpha:.2f}     {spin}",
        rule,
        "#     initial_mass   N_pts   N_EEP   N_col   phase        type",
        f"# {mass:.10E}   {points or len(ages)}       1      2     YES   low-mass",
        "# EEPs:        1",
        rule,
        "#  1  2",
        "#  star_age  log_L",
        *(f"  {age:.8E}  {eep + 10 * feh:.8E}" for eep, age in enumerate(ages, 1)),
    ]
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join(lines) + "\n")
    return path


def history(path, models, tail=""):
    rows = "".join(f"{model} {10.0 * model} {line}\n" for line, model in enumerate(models))
    head = (
        '1 2\nversion_number compiler\n11701 "GNU fortran"\n\n1 2 3\nmodel_number star_age line\n'
    )
    path.write_text(head + rows + tail)
    return path


@pytest.fixture
def folder(tmp_path):
    track(tmp_path / "a.track.eep", 1, [0, 4, 8, 12])
    track(tmp_path / "b.track.eep", 2, [0, 2, 4])
    return tmp_path


@pytest.mark.slow
def test_unequal_tracks_at_an_age(folder):
    tracks = read_mist(folder)
    mass, age = np.array([1.5, 1.5, 1]), np.array([4.5, 7, 10])
    close(tracks.at(mass=mass).invert("star_age", age), [2.5, np.nan, 3.5])
    close(jax.jit(jax.grad(lambda a, t: t.at_age(a, mass=1.5)["log_L"]))(4.5, tracks), 1 / 3)


def test_one_metallicity_may_be_named_or_not(folder):
    tracks = read_mist(folder, "log_L")
    assert tracks.axes == ("feh", "mass", "eep")
    close([tracks(mass=1, eep=2), tracks({"feh": 0, "mass": 1}, eep=2)], [2, 2])
    assert tracks.contains(mass=1 * u.Msun, eep=2) and not tracks.contains(feh=1, mass=1, eep=2)
    assert tracks.attrs["v/vcrit"] == 0.4 and "initial_mass" not in tracks.attrs


@pytest.mark.slow
def test_each_metallicity_has_its_own_masses(folder):
    for mass in (0.5, 1.25, 2.5):
        track(folder / f"poor/{mass}.track.eep", mass, [0, 1, 2], feh=-1)
    tracks = read_mist(folder)
    assert [row.tolist() for row in tracks.knots("mass").to_list()] == [[0.5, 1.25, 2.5], [1, 2]]
    star = tracks.at_age(3e-6 * u.Myr, mass=1.5, feh=-0.5)
    close([star["star_age"], star["log_L"]], [3, -2.5])
    with pytest.raises(tx.TableError, match="feh"):
        tracks(mass=1, eep=1)


def test_an_interp_file_replaces_its_twin(folder):
    twin = track(folder / "b.track.eep_INTERP", 2, [0, 2, 4, 6, 7])
    for files in (folder, [twin, folder / "b.track.eep"], [folder / "b.track.eep", twin]):
        close(read_mist(files, "star_age")(mass=2, eep=5), 7)
    track(folder / "c.track.eep", 1, [0, 1])
    with pytest.raises(tx.TableError, match=r"c\.track\.eep: .*a\.track\.eep also has"):
        read_mist(folder)


@pytest.mark.parametrize("points", [1, 5])
def test_rows_at_odds_with_the_header_are_refused(folder, points):
    track(folder / "c.track.eep", 3, [0, 1], points=points)
    with pytest.raises(tx.TableError, match=r"c\.track\.eep.*but there are 2.*check_rows=False"):
        read_mist(folder)
    close(read_mist(folder, "star_age", check_rows=False)(mass=3, eep=2), 1)


@pytest.mark.parametrize("name", ["v/vcrit", "[a/Fe]"])
@pytest.mark.parametrize(("file", "mass"), [("c.eep", 3), ("c.eep", 2), ("b.eep_INTERP", 2)])
def test_two_grids_are_refused_until_one_is_selected(folder, name, file, mass):
    usual, other = (0.4, {"spin": 0.2}) if name == "v/vcrit" else (0, {"alpha": 0.2})
    track(folder / file, mass, [0, 7], **other)
    with pytest.raises(tx.TableError, match=re.escape(f"select={{'{name}': ")):
        read_mist(folder)
    tracks = read_mist(folder, "star_age", select={name: usual})
    np.testing.assert_array_equal(tracks.values, [0, 4, 8, 12, 0, 2, 4])
    assert tracks.attrs[name] == usual
    close(np.ravel(read_mist(folder, "star_age", select={name: 0.2}).values), [0, 7])


def test_grids_are_mixed_on_request(folder):
    track(folder / "c.eep", 3, [0, 7], spin=0)
    tracks = read_mist(folder, "star_age", select={"v/vcrit": [0, 0.4]})
    np.testing.assert_array_equal(tracks.values, [0, 4, 8, 12, 0, 2, 4, 0, 7])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"select": {"v/vcrit": 0.3}}, "not there: v/vcrit is '0.4'"),
        ({"select": {"v/vcrit": [0.4, np.nan]}}, "not there"),
        ({"select": {"v/vcrit": "0.4"}}, "a number or a list"),
        ({"select": {"[a/Fe]": False}}, "a number or a list"),
        ({"select": {"spin": 0}}, "'spin'"),
        ({"select": 0.4}, "must be a mapping"),
        ({"check_rows": "False"}, "True or False"),
        ({"values": 3}, "list of names"),
        ({"axis": "star_age"}, "'axis'"),
        ({"attrs": "x"}, "must be a mapping"),
        ({"units": {"star_age": "Gyr"}}, "converts nothing"),
    ],
)
def test_bad_arguments(folder, options, message):
    with pytest.raises(tx.TableError, match=message):
        read_mist(folder, **options)


def test_a_track_cut_anywhere_in_its_last_line(folder):
    path = folder / "a.track.eep"
    text = path.read_text()
    for lost in range(2, len(text.splitlines()[-1]) - 1):
        path.write_text(text[:-lost])
        with pytest.warns(tx.TableWarning, match="line 16, the last"):
            close(np.ravel(read_mist(path, "log_L").values), [1, 2, 3])
    path.write_text(text[:-1])
    close(np.ravel(read_mist(path, "log_L").values), [1, 2, 3, 4])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.0E-01", "-1.2E+01", "1.5"], [0.1, -12]),
        (["1.0E-01", "-1.2E+01", "1.5E-0"], [0.1, -12]),
        (["1.0E-01", "-1.2E+01", "1.5E"], [0.1, -12]),
        (["1.0E-01", "-1.2E+01", "1.5E-01"], [0.1, -12, 0.15]),
        (["0.25", "0.75", "0.1"], [0.25, 0.75]),
        (["0.25", "0.75", "10.15"], [0.25, 0.75, 10.15]),
        (["   8", "   9", "  1"], [8, 9]),
        (["   8", "   9", "  10"], [8, 9, 10]),
        (["8", "9", "1"], [8, 9]),
        (["8 ", "9 ", "10 "], [8, 9, 10]),
    ],
)
def test_a_history_without_its_last_newline(tmp_path, cells, expected, recwarn):
    tail = "\n".join(f"{model} {model}.0 {cell}" for model, cell in enumerate(cells, 1))
    close(read_mesa(history(tmp_path / "history.data", [], tail), "line").values, expected)
    assert any(w.category is tx.TableWarning for w in recwarn) == (len(expected) == 2)


@pytest.mark.parametrize("name", ["mesa.history", "mist/00030M.track.eep.gz"])
def test_real_files_without_their_last_newline(shared, tmp_path, name):
    source, path = shared / "data/tracks" / name, tmp_path / "copy"
    text = (gzip.decompress if name.endswith("gz") else bytes)(source.read_bytes()).rstrip()
    whole = np.ravel(read_mist(source, "log_L").values)
    path.write_bytes(text)
    np.testing.assert_array_equal(np.ravel(read_mist(path, "log_L").values), whole)
    path.write_bytes(text[: text.rindex(b"\n") + 1])
    shorter = whole[:-1] if name.endswith("gz") else read_mesa(path, "log_L").values
    path.write_bytes(text[:-1])
    with pytest.warns(tx.TableWarning, match="the last"):
        np.testing.assert_array_equal(np.ravel(read_mist(path, "log_L").values), shorter)


@pytest.mark.parametrize(
    ("ages", "message"),
    [([1, 1e9, 1e9 + 1], "float32 cannot.*model 2"), ([1, 5, 2], "reverses at model 2")],
)
def test_an_axis_that_would_lose_or_reorder_models(tmp_path, ages, message):
    tail = "".join(f"{model} {age} {model}\n" for model, age in enumerate(ages, 1))
    path = history(tmp_path / "history.data", [], tail)
    with pytest.raises(tx.TableError, match=f"{message}.*axis='model_number'"):
        read_mesa(path)
    close(read_mesa(path, "line", axis="model_number").values, [1, 2, 3])
    with pytest.raises(tx.TableError, match="name of one column"):
        read_mesa(path, axis=["model_number"])
    with pytest.raises(tx.TableError, match="not for a MESA history"):
        read_mist(path, select={"v/vcrit": 0})


@pytest.mark.slow
@pytest.mark.parametrize(("scale", "step"), [("linear", 100), ("log", 4000)])
def test_ages_too_close_for_float32(tmp_path, scale, step):
    path = track(tmp_path / "a.track.eep", 1, [1e8, *(1e9 + step * np.arange(4)), 2e9])
    tracks, age = read_mist(path, scale={"star_age": scale}), 1e9 + 1.5 * step
    with pytest.raises(tx.TableError, match="too close for float32.*jax_enable_x64"):
        tracks.at_age(age, mass=1)
    with pytest.raises(tx.TableError, match="too close for float32"):
        tracks.at(mass=1).invert("star_age", age)
    stars = jax.jit(lambda t, age: t.at_age(age, mass=1)["star_age"])
    close(stars(tracks, np.array([5e8, age, 1.5e9])), [5e8, np.nan, 1.5e9])
    with jax.enable_x64(True):
        close(read_mist(path).at_age(age, mass=1)["log_L"], 3.5)


@pytest.mark.slow
def test_a_phase_is_never_blended(folder, run):
    for path in folder.iterdir():
        path.write_text(path.read_text().replace("log_L", "phase"))
    tracks = read_mist(folder)
    eep = np.array([1.25, 1.75, 3.25])
    close(run(lambda t: t["phase"](mass=1.25, eep=eep), tracks), [1, 2, np.nan])
    star = run(lambda t: t.at_age(3.5 * 1.75, mass=1.25), tracks)
    close([star["phase"], star["star_age"]], [3, 3.5 * 1.75])


def test_damage_is_named(folder):
    path = folder / "a.track.eep"
    with pytest.raises(tx.TableError, match="no column 'L'"):
        read_mist(path, "L")
    path.write_text(path.read_text().replace("4.00000000E+00  2", "2"))
    with pytest.raises(tx.TableError, match=r"a\.track\.eep: line 14"):
        read_mist(folder)
    path.write_text("1 2\n")
    with pytest.raises(tx.TableError, match="not a MIST"):
        read_mist(folder)
    with pytest.raises(FileNotFoundError):
        read_mist(folder / "absent")


@pytest.mark.slow
def test_the_real_tracks(shared, x64):
    folder = shared / "data/tracks/mist"
    tracks = read_mist(folder)
    assert len(tracks.values) == 77
    lengths = [454, 454, 454, 1409, 1409, 808, 707, 808, 808, 808, 631]
    np.testing.assert_array_equal(tracks.knots("eep").lengths, lengths)
    with (
        gzip.open(folder / "00580M.track.eep.gz") as a,
        gzip.open(folder / "00600M.track.eep.gz") as b,
    ):
        blend = 0.75 * np.loadtxt(a)[:707] + 0.25 * np.loadtxt(b)
    ages = np.array([1e5, 3e7, 7e7, 1e9])
    found = jax.jit(lambda t: t.at_age(ages, mass=5.85)["log_L"])(tracks)
    expected = np.interp(ages, blend[:, 0], blend[:, 6], right=np.nan)
    np.testing.assert_allclose(found, expected, rtol=1e-9)


@pytest.mark.slow
def test_every_real_track_inverts_in_float32(shared):
    tracks = read_mist(shared / "data/tracks/mist", ["star_age", "log_L"])
    stars = tracks.at(mass=np.geomspace(0.3, 40, 50))
    eep = stars.invert("star_age", stars(eep=300.5)["star_age"])
    np.testing.assert_allclose(eep, 300.5, rtol=1e-5)


@pytest.mark.parametrize("read", [read_mesa, read_mist])
def test_restarts_are_removed(tmp_path, read):
    table = read(history(tmp_path / "history.data", [1, 2, 5, 7, 4, 5, 5, 6]))
    close(table.knots("star_age"), [10, 20, 40, 50, 60])
    close(table.values["line"], [0, 1, 4, 6, 7])
    assert (table.attrs["compiler"], table.units["star_age"]) == ("GNU fortran", "yr")


def test_a_killed_run(tmp_path):
    path = history(tmp_path / "history.data", [1, 2], tail="3 3")
    with pytest.warns(tx.TableWarning, match="line 9, the last"):
        close(read_mesa(path, "star_age", axis="model_number").values, [10, 20])


def test_the_real_history(shared, x64):
    path = shared / "data/tracks/mesa.history"
    rows = np.genfromtxt(path, names=True, skip_header=5)
    models = rows["model_number"]
    rows = rows[[(model < models[k + 1 :]).all() for k, model in enumerate(models)]]
    close(read_mesa(path, "log_L")(rows["star_age"]), rows["log_L"])


def test_columns_match_in_any_case_and_are_spelled_as_asked(folder):
    tracks = read_mist(folder, ["STAR_AGE", "log_l"])
    close(tracks.at_age(4.5, mass=1.5)["log_l"], 2.5)
    assert tracks.units["STAR_AGE"] == "yr"
    run = read_mesa(history(folder / "history.data", [1, 2, 3]), axis="Star_Age")
    assert run.units["Star_Age"] == "yr" and set(run.values) == {"model_number", "line"}
    close(read_mesa(folder / "history.data", "LINE").values, [0, 1, 2])
