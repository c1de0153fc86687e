"""Headers, blocks and cells that could mislead: the right table, or the keyword that gives it."""

import gzip
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from astropy import units as u
from astropy.table import Table

import tabulax as tx


@pytest.fixture
def file(tmp_path):
    def write(text):
        (tmp_path / "table").write_text(text, encoding="utf-8")
        return tmp_path / "table"

    return write


def lists(path, **keywords):
    return {name: data.tolist() for name, data in tx.read_columns(path, **keywords).items()}


@pytest.mark.parametrize(
    "head", ["#  Z\tM\tT", "#  Z\tM\tT\t", "#\tZ\tM\tT", "Z\tM\tT", "# Z  M   T"]
)
@pytest.mark.parametrize("record", ["\t{}", "{}\t", "\t{}\t"])
def test_delimiters_at_the_ends_of_lines_shift_nothing(file, head, record):
    body = [record.format("0.02\t0.1\t3.4"), record.format("0.02\t0.2\t3.5")]
    found = lists(file("\n".join([head, *body, ""])))
    assert found == {"Z": [0.02, 0.02], "M": [0.1, 0.2], "T": [3.4, 3.5]}


@pytest.mark.parametrize("delimiter", "\t,")
@pytest.mark.parametrize("ending", [range(70), range(70, 270), range(0, 270, 2)], ids=str)
def test_a_delimiter_after_only_some_records(file, ending, delimiter):
    body = [f"{k}{delimiter}{k / 2}" + delimiter * (k in ending) for k in range(270)]
    found = lists(file("\n".join([f"x{delimiter}y", *body])))
    assert found == {"x": list(range(270)), "y": [k / 2 for k in range(270)]}


@pytest.mark.parametrize(
    ("head", "header"),
    [
        ("Flux wavelength plot\n# wavelength flux error", 2),
        ("# wavelength flux error\n# flux unit Jy", 1),
        ("wavelength flux error\nsolar metallicity model", 1),
    ],
)
def test_two_lines_that_could_be_the_header(file, head, header):
    path = file(f"{head}\n400 1 0.1\n500 3 0.2\n")
    with pytest.raises(tx.TableError, match=r"line 1.*line 2.*header=1 or header=2"):
        tx.read_columns(path)
    assert lists(path, header=header)["flux"] == [1, 3]
    assert tx.read(path, "wavelength", ["flux", "error"]).values["flux"].tolist() == [1, 3]


@pytest.mark.parametrize("head", ["Flux versus wavelength\n# {}", "# {}\n# flux in Jy"])
def test_a_sentence_is_no_header(file, head):
    assert lists(file(head.format("wavelength flux error") + "\n400 1 0.1\n"))["flux"] == [1]


@pytest.mark.parametrize(
    "head", ["----;----;----", "K cgs Lsun", "# Name: Glassy olivine", "[K] [s] [m]"]
)
def test_what_is_never_a_header(file, head):
    path = file(f"{head}\n" + "1.5 2 3\n2.5 4 6\n".replace(" ", ";" if ";" in head else " "))
    with pytest.raises(tx.TableError, match="no header.*names="):
        tx.read_columns(path)
    assert lists(path, names=["a", "b", "c"])["c"] == [3, 6]


@pytest.mark.parametrize(
    ("setting", "name"),
    [
        ("# mass = {}", "mass"),
        ("# mass = {} (extrapolated)", "mass"),
        ("#AGE= {}.000 EEPS=278", "AGE"),
        ("t (Gyr) = {}.0", "t"),
        ("# Z = 0.02   Age (Myr) = {}", "age"),
        ("# mass: {}", "mass"),
    ],
)
@pytest.mark.parametrize("header", ["# x y a b", "x y a b"])
def test_a_block_is_a_row_of_its_setting(file, setting, name, header):
    blocks = [f"{setting.format(k)}\n{header}\n0.5 {k} 0 0\n1.5 {2 * k} 0 0\n\n" for k in (1, 2, 3)]
    table = tx.read(file("".join(blocks)), [name, "x"], "y")
    assert table.knots(name).tolist() == [1, 2, 3]
    assert table.values.tolist() == [[1, 2], [2, 4], [3, 6]]
    with pytest.raises(tx.TableError, match=f"(?i){name}"):
        tx.read(file("".join(blocks)), "x", "y")


def test_later_blocks_are_matched_by_name_and_converted(file):
    text = "# t = 1 Gyr\n# age[Gyr] L T\n1 2 3\n# t = 1500 Myr\n# age[Myr] T L\n4000 6 5\n"
    assert lists(file(text)) == {"age": [1, 4], "L": [2, 5], "T": [3, 6], "t": [1, 1.5]}
    assert lists(file("x,y\nkm,s\n1,2\nx,y\nm,s\n3000,4\n")) == {"x": [1, 3], "y": [2, 4]}
    for later in ("# age[kg] L T", "# age[Gyr] L R"):
        with pytest.raises(tx.TableError, match=r"cannot be converted|other columns"):
            tx.read_columns(file(f"# age[Gyr] L T\n1 2 3\n{later}\n4 5 6\n"))


def test_labels_that_look_like_comments(file):
    text = 'name,x\nA,1\n"#3",2\n%CO2,3\nrun # 2,4\n#B,5\n% no,6\nC,7 # remark\n'
    assert lists(file(text)) == {"name": ["A", "#3", "%CO2", "run # 2", "C"], "x": [1, 2, 3, 4, 7]}
    assert lists(file("name,x\n%CO2,1\n%H2O,2\n")) == {"name": ["%CO2", "%H2O"], "x": [1, 2]}
    assert lists(file("x,y\n1,2\n%3,4\n5,6\n")) == {"x": [1, 5], "y": [2, 6]}


@pytest.mark.parametrize(
    "text", ["3 2\n4 5\n5 7\n6 9\n", "26 1\n400.5 0.1\n500.5 0.2\n600.5 0.3\n"]
)
def test_a_first_line_that_may_be_no_record(file, text):
    path, expected = file(text), np.loadtxt(text.splitlines())[:, 0].tolist()
    with pytest.raises(tx.TableError, match=r"line 1.*skip=1.*skip=0"):
        tx.read_columns(path, names=["x", "y"])
    for skip in (0, 1):
        assert lists(path, names=["x", "y"], skip=skip)["x"] == expected[skip:]


def test_the_line_that_an_error_names_can_be_skipped(file):
    path = file("title 1 2 3\nx y\n1 2\nbroken 7 7\n3 4\n")
    with pytest.raises(tx.TableError, match=r"skip=\[4\]"):
        tx.read_columns(path)
    assert lists(path, skip=[4]) == lists(path, skip=[1, 4], header=2) == {"x": [1, 3], "y": [2, 4]}


def test_a_name_borne_twice(file):
    with pytest.raises(tx.TableError, match="'y_2', 'y_3'"):
        tx.read(file("x,y,y\n1,2,3\n4,5,6\n"), "x", "y")
    path = file("x A[V] A[K]\n1 2 3\n4 5 6\n")
    assert lists(path) == {"x": [1, 4], "A[V]": [2, 5], "A[K]": [3, 6]}
    with pytest.raises(tx.TableError, match="could be any"):
        tx.read(path, "x", "A")


@pytest.mark.parametrize(("rest", "fill"), [("1,5", None), ("none?", "none?"), ("1.5", None)])
def test_long_integers_are_exact(file, rest, fill):
    ids = [5853498713190525696, 5853498713190525697]
    assert lists(file(f"id;x\n{ids[0]};{rest}\n{ids[1]};2\n"), fill=fill)["id"] == ids


MRT = """Title: a table
================================================================================
Byte-by-byte Description of file: table.dat
--------------------------------------------------------------------------------
   Bytes Format Units   Label  Explanations
--------------------------------------------------------------------------------
   1-  3 F3.1   [cm/s2] logg   Gravity
   5- 10 F6.2   mag     y      ?=-9.9 A magnitude
--------------------------------------------------------------------------------
1.0  -9.90
2.0  12.25
3.0  14.75
"""


def test_declared_nulls(file, tmp_path):
    np.testing.assert_array_equal(lists(file(MRT))["y"], [np.nan, 12.25, 14.75])
    Table({"x": [1.0, 2.0], "y": [3.0, 4.5]}).write(tmp_path / "a.ecsv")
    text = (tmp_path / "a.ecsv").read_text().replace("4.5", "null")
    np.testing.assert_array_equal(lists(file(text), fill="null")["y"], [3, np.nan])


def test_a_fixed_width_file_cut_inside_its_last_number(file, tmp_path):
    Table({"x": [1.0, 2.0], "y": [12.25, 14.75]}).write(tmp_path / "a", format="ascii.ipac")
    for text in (MRT, (tmp_path / "a").read_text()):
        assert lists(file(text.rstrip()))["y"][-1] == 14.75
        with pytest.raises(tx.TableError, match="cut short"):
            tx.read_columns(file(text.rstrip()[:-1]))


def test_units_as_files_spell_them(file):
    table = tx.read(file("w,y\nANGSTROMS,erg/s/cm2\n4000,0\n6000,2\n"), "w", "y")
    assert table(w=500 * u.nm) == 1
    for text in (MRT, "logg\tT\ty\n[cm/s2]\tK\tmag\n2\t1\t12.25\n3\t1\t14.75\n"):
        table = tx.read(file(text), "logg", "y")
        assert table(logg=10**0.5 * u.m / u.s**2) == pytest.approx(13.5)
    columns = tx.read_columns(file("T(K) log(t) N(H)\n1 2 3\n"))
    assert (list(columns), columns.units) == (["T", "log(t)", "N(H)"], {"T": "K"})


def test_threads_leave_the_warning_filters_alone(tmp_path):
    Table({"x": [1.0, 2.0]}, units={"x": "m"}).write(tmp_path / "a.ecsv")
    tx.read_columns(tmp_path / "a.ecsv")
    before, together = list(warnings.filters), threading.Barrier(8)

    def read(_):
        together.wait()
        return [tx.read_columns(tmp_path / "a.ecsv")["x"].sum() for _ in range(10)]

    with ThreadPoolExecutor(8) as pool:
        assert np.sum(list(pool.map(read, range(8)))) == 240
    assert warnings.filters == before


def test_runs_of_blanks_are_no_trouble(file):
    gap = " " * 300_000  # a quadratic pattern would take minutes
    text = f"{gap}# a{gap}b = 1\n# x{gap}y\n1{gap}2{gap}# remark\n{gap}\n3 4\n"
    assert lists(file(text)) == {"x": [1, 3], "y": [2, 4]}


@pytest.mark.parametrize("record", ["1 2\n", "a 2\n", "# a\n"])
def test_max_bytes_counts_what_text_becomes(tmp_path, record):
    (tmp_path / "a").write_bytes(gzip.compress(f"x y\n{record * 100_000}3 4\n".encode()))
    with pytest.raises(tx.TableError, match="max_bytes"):
        tx.read_columns(tmp_path / "a", max_bytes=1.9e6)


@pytest.mark.parametrize(
    ("first", "second", "knots"),
    [
        ("age (Myr) = 500", "age (Gyr) = 1", [500, 1000]),
        ("age = 1 Gyr", "Age = 2 Gyr", [1, 2]),
        ("age = 1", "now age = 2", [1, 2]),
        ("age = 5 000 yr", "age = 6 000 yr", ["5 000 yr", "6 000 yr"]),
    ],
)
def test_a_setting_may_be_spelled_anew(file, first, second, knots):
    table = tx.read(file(f"# {first}\nx y\n1 2.5\n2 3\n# {second}\n3 4\n4 5\n"), ["age", "x"], "y")
    assert list(table.knots("age")) == knots


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Flux versus wavelength\n400 1.5 .1\n500 3 .2\n", "no header"),
        ("Wavelength (nm) Flux (Jy)\n1.5 2 3 4\n2.5 3 4 5\n", "no header"),
        ("# wavelength flux\n1 2.5\n2 3\n# mass R\n3 4\n4 5\n", "other columns"),
        ("wavelength flux\n*** ***\n2 3\n3 4\n", r"line 2 has '\*\*\*'"),
    ],
)
def test_more_lines_that_mislead(file, text, cause):
    with pytest.raises(tx.TableError, match=cause):
        tx.read(file(text), "wavelength", "flux")


def test_awkward_cells(file):
    found = lists(file("x\ty\tz\n1\t2\t\n\t5\t3\t\n"))
    np.testing.assert_array_equal(list(found.values()), [[1, np.nan], [2, 5], [np.nan, 3]])
    np.testing.assert_array_equal(lists(file("x y\nNA NA\n1 2.5\n2 3\n"))["x"], [np.nan, 1, 2])
    assert lists(file("x;y\n1;1 234,5\n2;2 500,1\n"), decimal=",")["y"] == [1234.5, 2500.1]
    assert tx.read_columns(file("x M(K) M(J)\n1.5 2 3\n")).units == {}
    table = tx.read(file("name,x\nM 31,1.5\n1,2.5\n2,3.5\n"), "name", "x", method={"name": "exact"})
    assert table(name="M 31") == 1.5


def test_a_selection_is_in_the_first_files_unit(tmp_path):
    for number, age in enumerate(["500 Myr", "1 Gyr", "2 Gyr", "3 Gyr"]):
        (tmp_path / str(number)).write_text(f"# age = {age}\nx y\n0.5 {number}\n1.5 0\n")
    table = tx.read(tmp_path / "*", ["age", "x"], "y", select={"age": (1500, 2500)})
    assert table.knots("age").tolist() == [1000, 2000, 3000]


@pytest.mark.parametrize("head", ["name\tx\nS\tN\n", "name x\n"])
def test_one_long_label_cannot_widen_a_column_past_the_limit(file, head):
    with pytest.raises(tx.TableError, match="max_bytes"):
        tx.read_columns(file(head + "a" * 20_000 + "\t1\n" + "b\t2.5\n" * 10_000), max_bytes=5e7)


@pytest.mark.parametrize(
    "text", ["band,mag\nV,\nB,2\nR,3", "band,mag\nV,NA\nB,2\nR,3", "band mag\nV --\nB 2\nR 3"]
)
def test_a_first_record_without_numbers_is_no_row_of_units(file, text):
    columns = tx.read_columns(file(text))
    assert columns["band"].tolist() == ["V", "B", "R"] and not columns.units
    np.testing.assert_array_equal(columns["mag"], [np.nan, 2, 3])


@pytest.mark.parametrize("word", ["<0.1", "bad"])
def test_a_word_in_the_first_record_is_as_one_in_any_other(file, word):
    path = file(f"el,y\nH,{word}\nHe,2\nLi,3\n")
    with pytest.raises(tx.TableError, match="line 2 has .* among numbers"):
        tx.read(path, "el", "y")
    np.testing.assert_array_equal(tx.read_columns(path, header=1, fill=word)["y"], [np.nan, 2, 3])


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("x,y,z\n1,2\n2,3,4\n3,4,5", 2),
        ("x y z\n2 3\n3 3 4\n4 4 5", 2),
        ("el,y\nH,1\nHe,2\nLi", 4),
        ("el y\nH\nHe 2\nLi 3", 2),
    ],
)
def test_a_short_first_or_last_record_is_refused(file, text, line):
    with pytest.raises(tx.TableError, match=rf"skip=\[{line}\]"):
        tx.read_columns(file(text))
    assert all(len(own) == 2 for own in lists(file(text), skip=[line]).values())


@pytest.mark.parametrize("second", ["m 2", "m ~ 2", "m \u2248 2"])
def test_a_setting_that_is_stated_loosely_still_starts_a_block(file, second):
    found = lists(file(f"# m = \u22121\nx y\n1 10\n2 20\n# {second}\n3 11\n4 21"))
    assert found["m"] == [-1, -1, 2, 2]


def test_a_setting_in_another_letter_case_is_refused(file):
    path = file("# m = 1\nx y\n1 10\n2 20\n# M = 2\n3 11\n4 21")
    with pytest.raises(tx.TableError, match=r"may change 'm'.*skip=\[5\]"):
        tx.read(path, ["m", "x"], "y")


def test_a_later_header_in_a_comment_needs_no_delimiters(file):
    found = lists(file("a,L,T\n1,2,3\n2,3,4\n# a T L\n3,40,5\n4,50,6"))
    assert found == {"a": [1, 2, 3, 4], "L": [2, 3, 5, 6], "T": [3, 4, 40, 50]}


def test_commented_units_of_a_later_block_are_converted(file):
    found = lists(file("# a L\n# [Gyr] [W]\n1 2\n2 3\n# a L\n# [Myr] [W]\n3000 4\n4000 5"))
    assert found["a"] == pytest.approx([1, 2, 3, 4])


def test_electron_shells_are_labels_on_an_exact_axis(file):
    table = tx.read(file("cfg y\n3d5 2\n3d6 3\n4d10 4"), "cfg", "y", method={"cfg": "exact"})
    assert table(cfg="3d6") == 3


def test_max_bytes_counts_a_column_of_settings(file):
    path = file("# s = a\nx y\n" + "1 2\n" * 2000 + "# s = " + "b" * 3000 + "\n1 2\n")
    with pytest.raises(tx.TableError, match="max_bytes"):
        tx.read_columns(path, max_bytes=2e7)


@pytest.mark.parametrize(
    ("first", "second", "masses"),
    [
        ("mass = 1\n# core mass = 0.2", "mass = 2\n# core mass = 0.5", [1, 2]),
        ("Track 1 mass = 1", "Track 2 mass = 2", [1, 2]),
        ("Model 1: mass = 1", "Model 2: mass = 2", [1, 2]),
        ("mass = 1 Gyr", "mass = 500 Myr.", [1, 0.5]),
        ("mass = 1", "bad pixels", [1, 1]),
        ("mass=1,z=4", "mass=2,z=4", [1, 2]),
        ("mass = 0,125", "mass = 0,5", [0.125, 0.5]),
        ("mass = 500 Myr", "mass = 1 Gyrs", [500, 1000]),
        ("mass = 1 km s-1", "mass = 2000 m/s", [1, 2]),
        (f"mass = {2**60}", f"mass = {2**60 + 1}", [str(2**60), str(2**60 + 1)]),
    ],
)
def test_a_setting_changes_only_under_its_own_name(file, first, second, masses):
    columns = tx.read_columns(file(f"# {first}\n# x y\n1 2.5\n# {second}\n2 3.5\n"))
    assert np.broadcast_to(columns.get("mass", columns.attrs.get("mass")), 2).tolist() == masses


def test_a_setting_with_a_decimal_comma(file):
    path = file("# mass = 1,250\nx;y\n1;2,5\n# mass = 2,5\n2;3,5\n")
    assert lists(path, decimal=",")["mass"] == [1.25, 2.5]


@pytest.mark.parametrize(
    "content",
    [
        "# age = 1 Gyr\n# x y\n1 2.5\n# log age = 9.3\n2 3.5\n",
        "# age = 500\n# x y\n1 2.5\n# age = 1 Gyr\n2 3.5\n",
        "# age lum teff\n1 2.5 3\n2 3 4\n# time radius mass\n4 1 1\n",
        "# mass = 1\n# x y\n1 2.5\n# mass 5 was dropped\n2 3.5\n",
        "# age = 1 Gyr\n# x y\n1 2.5\n# age = 500 Megaanni\n2 3.5\n",
        "name,flux\nA,1.5\nB,0.5\nEta Car\n",
        "name,flux\nEta Car\nA,1.5\nB,0.5\n",
        "name flux err\nA 1.5 1\nB 0.5 1\nC INDEF\n",
        "# name flux\nA <0.1\nB 0.5\nC 0.7\n",
        "wave flux ratio\nnm Jy\n1000 2.5 1\n2000 3.5 1\n",
    ],
)
def test_a_line_that_may_matter_is_not_passed_over(file, content):
    with pytest.raises(tx.TableError, match="skip="):
        tx.read_columns(file(content))


@pytest.mark.parametrize(
    ("head", "names"),
    [("", ["n", "f"]), ("Star name,V mag\n", None), ("band,flux\n", None), ("# n,f\n", None)],
)
def test_a_first_record_that_holds_a_fill_word_is_a_record(file, head, names):
    columns = tx.read_columns(file(f"{head}V,nd\nB,0.5\nR,0.7\n"), fill="nd", names=names)
    labels, flux = columns.values()
    assert labels.tolist() == ["V", "B", "R"]
    np.testing.assert_array_equal(flux, [np.nan, 0.5, 0.7])


@pytest.mark.parametrize("names", [None, ["n", "f"]])
def test_a_first_record_that_holds_another_word_is_no_header(file, names):
    with pytest.raises(tx.TableError, match="header=1"):
        tx.read_columns(file("Star name,V mag\nVega,sat\nDeneb,0.5\nRigel,0.7\n"), names=names)


@pytest.mark.parametrize(
    ("head", "units"),
    [
        ("a,b,c\n[nm],[Jy],mag", ["nm", "Jy", "mag"]),
        ("a,logg,c\nK,[cm/s2],[Msun]", ["K", "dex(cm/s2)", "Msun or dex(Msun)"]),
        ("# a,b,c\n# -,[nm],[Jy]", [None, "nm", "Jy"]),
        ("# a,b,c\n# (vacuum),[2],[Jy]", [None] * 3),
        ("# VizieR Astronomical Server\na,b,c\n[K],[cm/s2],mag", ["dex(K)", "dex(cm/s2)", "mag"]),
        ("a,b,c\n%,nm,Jy", ["%", "nm", "Jy"]),
        ("a,b,c\nnm,1,K", ["nm", None, "K"]),
        ("a,b,c\n(1),(2),(3)\n(nm),(Jy),(K)", ["nm", "Jy", "K"]),
        ("# a,b,c\n# [nm],[Jy],[K]", ["nm", "Jy", "K"]),
        ("logage[yr],logmass[Msun],logit[s]", ["dex(yr)", "dex(Msun)", "s"]),
    ],
)
def test_rows_of_units(file, head, units):
    columns = tx.read_columns(file(f"{head}\n500,2.5,1.5\n600,3.5,2.5\n"))
    assert [columns.units.get(name) for name in columns] == units


def test_new_names_keep_the_units(file):
    assert tx.read_columns(file("x[nm] y\n1 2.5\n2 3.5\n"), names=["a", "b"]).units == {"a": "nm"}


@pytest.mark.parametrize(
    ("first", "later"), [("r R", "R r"), ("r q", "Columns: q, r"), ("Columns: r, q", "q r")]
)
def test_a_later_header_in_another_order(file, first, later):
    assert lists(file(f"# {first}\n1.5 20\n# {later}\n30 2.5\n"))["r"] == [1.5, 2.5]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('"x" "y"\n"1" 1.5 2\n"2" 2.5 3\n', {"col1": [1, 2], "x": [1.5, 2.5], "y": [2, 3]}),
        ("; x y\n1.5 2\n2.5 3\n", {"x": [1.5, 2.5], "y": [2, 3]}),
        (";x y\n1.5 2\n2.5 3\n", {"x": [1.5, 2.5], "y": [2, 3]}),
        ("x,y\n0235+164,0.5\n1226-023,1.5\n", {"x": ["0235+164", "1226-023"], "y": [0.5, 1.5]}),
    ],
)
def test_files_from_r_and_idl_and_names_of_quasars(file, content, expected):
    assert lists(file(content)) == expected


@pytest.mark.parametrize(("gap", "fill"), [("NaN", None), ("-999", -999), ("", None)])
def test_long_identifiers_stay_exact_beside_a_gap(tmp_path, gap, fill):
    ids = [str(2**61 + k) for k in range(4)]
    (tmp_path / "a").write_text(f"id,x\n{ids[0]},1.5\n{gap},2.5\n{ids[1]},3.5\n")
    (tmp_path / "b").write_text(f"id,x\n{ids[2]},1.5\n{ids[3]},2.5\n")
    found = tx.read_columns([tmp_path / "a", tmp_path / "b"], fill=fill)["id"].values
    assert found.tolist() == [ids[0], gap, *ids[1:]]


def test_long_identifiers_stay_exact_beside_a_masked_cell(tmp_path):
    ids = np.ma.array([2**61, 0, 2**61 + 1], mask=[False, True, False])
    Table({"id": ids, "x": [1, 2, 3]}).write(tmp_path / "a.ecsv")
    assert lists(tmp_path / "a.ecsv")["id"] == [str(2**61), "", str(2**61 + 1)]


def test_a_bad_line_in_one_file_costs_the_others_no_record(tmp_path):
    sound, bad = paths = [tmp_path / "a", tmp_path / "b"]
    sound.write_text("x y\n1 2.5\n2 3\n3 4\n")
    bad.write_text("x y\n1 2.5\n2\n3 4\n")
    with pytest.raises(tx.TableError, match=r"skip=\{path: \[3\]\}"):
        tx.read(paths, ["file", "x"], "y", skip=[3])
    table = tx.read(paths, ["file", "x"], "y", skip={str(bad): [3]}, header={sound: 1})
    assert table.knots("x").lengths.tolist() == [3, 2]


def test_units_that_a_comment_only_mentions_are_kept_and_compared(tmp_path):
    paths = [tmp_path / name for name in "abc"]
    for path, unit in zip(paths, ["meV", "meV", "keV"], strict=True):
        path.write_text(f"# energy, mu\n# {unit}, cm2/g\n1,2.5\n2,3.5\n")
    table = tx.read(paths[:2], ["file", "energy"], "mu")
    assert not table.units
    assert table.attrs["commented_units"] == {"energy": "meV", "mu": "cm2/g"}
    with pytest.raises(tx.TableError, match="meV.*keV.*skip="):
        tx.read(paths, ["file", "energy"], "mu")


def test_a_unit_that_may_be_a_logarithm_converts_nothing(file):
    table = tx.read(file("rho T\n[g/cm3] K\n1 2.5\n2 3.5\n"), "rho", "T")
    with pytest.raises(tx.TableError, match="cannot be converted"):
        table(rho=1.5 * u.g / u.cm**3)


def test_a_quoted_header_that_lacks_a_name_needs_quoted_row_names(file):
    with pytest.raises(tx.TableError, match="names="):
        tx.read_columns(file('"wave" "flux"\n400 2.5 0.1\n500 3.5 0.1\n'))


def test_ipac_nulls_and_keywords(tmp_path):
    head = "|  wave |  flux |\n| double| double|\n|   um  |   mJy |\n|  null |  -999 |\n\n"
    for mass in (1, 2):
        body = "   1.0     2.0   \n   2.0   -999.0  \n   3.0     4.0   \n"
        (tmp_path / f"m{mass}").write_text(f"\\mass = {mass}\n{head}{body}")
    np.testing.assert_array_equal(tx.read_columns(tmp_path / "m1")["flux"], [2, np.nan, 4])
    assert tx.read(tmp_path / "m?", ["mass", "wave"], "flux").knots("mass").tolist() == [1, 2]
    (tmp_path / "m1").write_text(f"{head}   1.0  -12.50   \n")
    with pytest.raises(tx.TableError, match="line 6 runs under a bar"):
        tx.read_columns(tmp_path / "m1")


def test_a_first_record_without_numbers_is_no_header(file):
    columns = tx.read_columns(file("# name flux\nVega INDEF\nDeneb 2\nRigel 3\n"))
    assert columns["name"].tolist() == ["Vega", "Deneb", "Rigel"]
    np.testing.assert_array_equal(columns["flux"], [np.nan, 2, 3])
    path = file("# name flux err\nVega sat sat\nDeneb 2 1\nRigel 3 1\n")
    with pytest.raises(tx.TableError, match="header=1"):
        tx.read_columns(path)
    np.testing.assert_array_equal(
        tx.read_columns(path, header=1, fill="sat")["err"], [np.nan, 1, 1]
    )


@pytest.mark.parametrize(
    ("text", "column"),
    [
        ("name,z,note\nM31,0.1,ok\nM32,,S/N=2\nM33,0.3,ok\n", [0.1, np.nan, 0.3]),
        ("state,z\nJ=0,0.1\nJ=1,\nJ=2,0.3\n", [0.1, np.nan, 0.3]),
        ('"x",z,\n"=""1""","=""0.1""",\n"=""2""","=""""",\n="3",="0.3",\n', [0.1, np.nan, 0.3]),
    ],
)
def test_an_equals_sign_makes_no_setting_of_a_record(file, text, column):
    np.testing.assert_array_equal(tx.read_columns(file(text))["z"], column)


@pytest.mark.parametrize("record", ["2.0 <=0.1", "2.0 9.0 % n=2 edge", "2.0 9.0 Z=0.02"])
def test_a_bad_record_with_an_equals_sign_is_refused(file, record):
    with pytest.raises(tx.TableError, match="line 3"):
        tx.read_columns(file(f"# E sigma\n1.0 2.0\n{record}\n3.0 4.0\n4.0 5.0\n"))


@pytest.mark.parametrize("delimiter", ["\t", ", ", " | "])
@pytest.mark.parametrize(
    ("names", "labels"),
    [
        (["Star", "V mag", "Teff"], ["HD 1068", "HD 4151"]),
        (["name", "V", "Teff"], ["NGC 1068", "Mrk 421"]),
        (["ra", "V", "Teff"], ["12 30 49.4", "01 02 03.5"]),
    ],
)
def test_labels_that_hold_blanks_and_numbers(file, delimiter, names, labels):
    rows = [names, [labels[0], "7.5", "5800"], [labels[1], "8.5", "6100"]]
    lines = [delimiter.join(row) + "\n" for row in rows]
    expected = dict(zip(names, [labels, [7.5, 8.5], [5800, 6100]], strict=True))
    for text, given in (("".join(lines), None), ("".join(lines[1:]), names)):
        found = tx.read_columns(file(text), names=given)
        assert {name: own.tolist() for name, own in found.items()} == expected


@pytest.mark.parametrize("head", ["a b c", "a b\tc", "Model\tv2\na b c"])
def test_tabs_mixed_with_blanks(file, head):
    assert tx.read_columns(file(f"{head}\n1.0 2.0\t3.0\n4.0 5.0\t6.0\n"))["b"].tolist() == [2, 5]


@pytest.mark.parametrize(
    "setting", ["# Z age\n# 0.02 {}", "{}E+00 = age(Gyr) of silicate, smoothed", "{} = age"]
)
def test_more_ways_to_write_a_blocks_setting(file, setting):
    blocks = (f"{setting.format(age)}\nM L T\n1.5 {age} 3\n2.5 0.5 4\n" for age in (1.0, 2.0))
    table = tx.read(file("".join(blocks)), ["age", "M"], "L")
    assert table(age=1.25, M=1.5) == 1.25


@pytest.mark.parametrize("names", [["k/h", "P"], ["R/a", "T"], ["T/K", "P/bar"]])
def test_ratios_are_names(file, names):
    assert list(tx.read_columns(file(f"# {'  '.join(names)}\n1e-4 400\n2e-4 800\n"))) == names


def test_a_sentence_with_a_number_is_a_title(file):
    found = tx.read_columns(file("Model 12 of grid\n1. 2.\n2. 3.\n"), names=["x", "y"])
    assert found["y"].tolist() == [2, 3]


def test_a_legend_is_no_setting(file):
    with pytest.raises(tx.TableError, match="no column 'mass'"):
        tx.read(file("# 1 = mass\nM t L\n1.5 1.5 3\n2.5 0.5 4\n"), ["mass", "t"], "L")


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("name w f\nVega 1.1 1.5\nSirius 1.2 2.5 (S/N=3)\nDeneb 1.3 3.5\nRigel 1.4 4.5\n", 3),
        ("name w f\nVega 1.1 1.5 (S/N=3)\nDeneb 1.3 3.5\nRigel 1.4 4.5\n", 2),
        ("line,w,f\nCO J=1-0,2600.7,1.5\nCO J=2-1,1300.4\nCO J=3-2,867.0,3.5\n", 3),
    ],
)
def test_a_bad_record_with_a_label_and_an_equals_sign_is_refused(file, text, line):
    with pytest.raises(tx.TableError, match=f"line {line}"):
        tx.read_columns(file(text))


@pytest.mark.parametrize("delimiter", " ,\t")
def test_a_remark_needs_no_blank_after_its_mark(file, delimiter):
    text = "w,f\n1.5,2.5 #z=0.5\n2.5,3.5 !bad\n3.5,4.5\n4.5,5.5\n5.5,6.5\n"
    found = tx.read_columns(file(text.replace(",", delimiter)))
    assert found["f"].tolist() == [2.5, 3.5, 4.5, 5.5, 6.5]


@pytest.mark.parametrize(
    "setting",
    ["# mass {}", "# mass\n# {}", "# new run\n# mass {}", "# mass {} Msun", "# TEFF 5000. mass {}"],
)
def test_a_setting_with_no_equals_sign_divides_blocks(file, setting):
    first, second = setting.format(0.8), setting.format(1.2)
    path = file(f"{first}\nage L\n1.5 2.5\n2.5 3.5\n{second}\n1.6 40.5\n2.6 50.5\n")
    assert tx.read(path, ["mass", "age"], "L")(mass=0.8, age=2.0) == 3
    with pytest.raises(tx.TableError, match="mass"):
        tx.read(path, "age", "L")


@pytest.mark.parametrize(("value", "decimal"), [("1.200", ","), ("1,200", ".")])
def test_a_setting_that_may_hold_thousands(file, value, decimal):
    path = file(f"# T = 500 K\nw;f\n1;2\n2;3\n# T = {value} K\n1;4\n2;5\n")
    with pytest.raises(tx.TableError, match="decimal="):
        tx.read_columns(path)
    assert tx.read_columns(path, decimal=decimal)["T"].tolist() == [500, 500, 1200, 1200]


def test_labels_that_start_with_a_number(file):
    found = tx.read_columns(file("source name\tflux\n3C 273\t1.5\n61 Cyg\t2.5\n3C 48\t3.5\n"))
    assert found["source name"].tolist() == ["3C 273", "61 Cyg", "3C 48"]


def test_units_under_a_commented_header_and_after_a_bracketed_name(file):
    assert tx.read_columns(file("# w f\nnm Jy\n1.5 2.5\n2.5 3.5\n")).units == {"w": "nm", "f": "Jy"}
    found = tx.read_columns(file("T [K],[Fe/H] [dex]\n1.5,2.5\n2.5,3.5\n"))
    assert found.units == {"T": "K", "[Fe/H]": "dex"}
