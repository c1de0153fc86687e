"""Text as people save it gives the clean result, or names the cause."""

import gzip

import numpy as np
import pytest
from astropy.table import MaskedColumn, Table
from hypothesis import given
from hypothesis import strategies as st

import tabulax as tx

CLEAN = {"T": [1.5, 2.25, 1000.0], "L": [-0.02, 4.0, 6.5]}
CSV = "T,L\n1.5,-0.02\n2.25,4\n1000,6.5\n"
SPACED = CSV.replace(",", "   ")
EUROPEAN = CSV.replace(",", ";").replace(".", ",")
SAME = {
    "csv": CSV,
    "spaces": SPACED,
    "tabs": CSV.replace(",", "\t"),
    "pipes": CSV.replace(",", " | "),
    "comma and space": CSV.replace(",", ", "),
    "semicolons": CSV.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "decimal commas and spaces": SPACED.replace(".", ","),
    "quoted decimal commas": 'T,L\n"1,5","-0,02"\n"2,25",4\n1000,"6,5"\n',
    "excel hint": "sep=;\n" + EUROPEAN,
    "bom and crlf": "\ufeff" + CSV.replace("\n", "\r\n"),
    "cr": CSV.replace("\n", "\r"),
    "utf-16": CSV.encode("utf-16"),
    "latin-1 title": ("Bédard, table 1\n" + CSV).encode("latin-1"),
    "gzip": gzip.compress(CSV.encode()),
    "blank rows": "\n" + CSV.replace("\n", "\n,\n\n"),
    "title": "Cooling curve\n" + SPACED,
    "title with numbers": "Table 2\n\n3 rows in 1998\n" + SPACED,
    "padded title": "Cooling curve;\n;\n" + EUROPEAN,
    "comments": "# made by\n% a code\n" + CSV.replace("4\n", "4 # odd\n# old\n"),
    "commented header": "# two words\n#\n# " + SPACED,
    "rule": SPACED.replace("L\n", "L\n--- ----\n"),
    "ruler": "1 2\n" + SPACED,
    "trailing delimiter": CSV.replace("\n", ",\n"),
    "trailing delimiter in records": CSV.replace("\n", ",\n").replace("L,", "L"),
    "fenced": f"```csv\n{CSV}```\n",
    "repeated header": CSV.replace("4\n", "4\nT,L\n"),
    "fortran": "T L\n1.5D0 -2.0d-2\n2.25E+00 4.\n1.0+003 +6.5\n",
    "unicode minus": CSV.replace("-", "\u2212"),
    "units": CSV.replace("T,L", "T [K],L (W)"),
    "units and spaces": SPACED.replace("T   L", "T [K] L [W]"),
    "units row": CSV.replace("L\n", "L\nK,erg/s\n"),
}
REFUSED = {
    "1 2\n3 4\n": "names=",
    "Dear reader\nno table\n": "no table",
    "T,L\n1,2\n3\n5,6\n": "line 3",
    "T,L\n1\n3,4\n5,6\n": "line 2",
    "T,L\n1,2\n3,4\n5,6,7\n": "line 4",
    "T,L\n1,2\n3,4\n5": "line 4",
    "T,L,R\n#DIV/0!,2,3\n3,4,5\n5,6,7\n": "line 2 has '#DIV/0!'",
    "T L\n1.0/2.0\n2.0 3.0\n3.0 4.0\n": "line 2",
    "T L\n2 0.5\n1.0 2.0\n2.0 3.0\n2 0.7\n1.0 5.0\n2.0 6.0\n": "line 2.*several blocks",
    "T,L\n1,x\n3,4\n5,6\n": "line 2",
    "T L\n1 2\n3 *****\n5 6\n": r"line 3.*fill='\*",
    "T,L\n1,5,2,5\n2,5,3,5\n": "4 columns",
    "T\tL\n1\t1,234\n2\t5,678\n": "line 2.*thousands",
    "T;L\n1,5;1.234\n2;5\n": "line 2.*decimal mark",
    "T;L\n1,5;1.234,5\n2;5\n": "line 2.*thousands",
    "T;L\n1,200;0.5\n2,400;5\n": "line 2 has '1,200'.*thousands",
    'T,L\n"1,200","1,234.5"\n2,5\n': "line 2 has '1,200'.*thousands",
    'T,L\n1,"1,234.5"\n2,5\n': "line 2.*thousands",
}


def columns_of(content, folder, **keywords):
    (folder / "table").write_bytes(content.encode() if isinstance(content, str) else content)
    return tx.read_columns(folder / "table", **keywords)


def lists(columns):
    return {name: data.tolist() for name, data in columns.items()}


@pytest.mark.parametrize("variant", SAME)
def test_the_same_table_however_it_is_saved(variant, tmp_path):
    columns = columns_of(SAME[variant], tmp_path)
    assert lists(columns) == CLEAN
    assert columns.units.get("T") == ("K" if "units" in variant else None)


@pytest.mark.parametrize("content", REFUSED)
def test_what_is_wrong_or_ambiguous_is_named(content, tmp_path):
    with pytest.raises(tx.TableError, match=f"table: .*{REFUSED[content]}"):
        columns_of(content, tmp_path)


@pytest.mark.parametrize("head", ["", "a,b\n", "# a comment\n", "A title\n"])
def test_names_supply_or_replace_the_header(head, tmp_path):
    assert lists(columns_of(head + CSV[4:], tmp_path, names=["T", "L"])) == CLEAN
    with pytest.raises(tx.TableError, match="2 different names"):
        columns_of(head + CSV[4:], tmp_path, names=["T"])


BODY = "0.5 2.5\n1.5 3.5\n2.5 4.5\n3.5 5.5\n"


@pytest.mark.parametrize("head", ["4\n", "4\nx y\n", "x y\n4\n", "4 2\nx y\n", "# x y\n2 2 1\n"])
def test_a_line_that_plainly_gives_the_size_is_skipped(head, tmp_path):
    names = None if "x" in head else ["x", "y"]
    assert columns_of(head + BODY, tmp_path, names=names)["x"].tolist() == [0.5, 1.5, 2.5, 3.5]


@pytest.mark.parametrize(
    "head", ["4 2", "2 4", "2 2", "4 0.6", "100 2", "9 1", "A title here\n4 2"]
)
def test_a_size_line_as_wide_as_the_table_is_no_record(head, tmp_path):
    skip = head.count("\n") + 1
    with pytest.raises(tx.TableError, match=f"size of the table.*skip={skip} .*skip=0"):
        columns_of(f"{head}\n{BODY}", tmp_path, names=["x", "y"])
    columns = columns_of(f"{head}\n{BODY}", tmp_path, names=["x", "y"], skip=skip)
    assert columns["x"].tolist() == [0.5, 1.5, 2.5, 3.5]


@pytest.mark.parametrize(
    "content",
    ["0 0\n" + BODY, "4.0 2\n" + BODY, "3 7\n2 8\n1 9\n0 5\n", "1 2\n3 4\n5 6\n"],
)
def test_a_first_record_of_integers_is_kept(content, tmp_path):
    columns = columns_of(content, tmp_path, names=["x", "y"])
    assert columns["x"].tolist() == np.loadtxt(content.splitlines())[:, 0].tolist()


def test_a_point_that_could_mark_thousands(tmp_path):
    with pytest.raises(tx.TableError, match=r"line 2 has '1.000'.*thousands.*decimal="):
        columns_of("T;L\n1.000;3\n2.500;4\n", tmp_path)
    for decimal, expected in ((".", [1, 2.5]), (",", [1000, 2500])):
        assert (
            columns_of("T;L\n1.000;3\n2.500;4\n", tmp_path, decimal=decimal)["T"].tolist()
            == expected
        )
    for delimiter in ";\t":
        with pytest.raises(tx.TableError, match=r"line 4 has '1\.000'.*thousands"):
            columns_of("T;L\n250;1\n500;2\n1.000;3\n".replace(";", delimiter), tmp_path)
    for clean in ("T;L\n1.000;0.125\n", "T;L\n1.0000;2.500\n", "T L\n1.000 2.500\n"):
        assert columns_of(clean, tmp_path)["T"].tolist() == [1]


def test_names_that_are_also_units_under_a_title(tmp_path):
    assert list(columns_of("A report,\nT,count\n1,2\n3,4\n", tmp_path)) == ["T", "count"]


def test_a_row_of_totals_is_no_record(tmp_path):
    with pytest.warns(tx.TableWarning, match="line 4 holds the totals"):
        assert columns_of("ion,x,y\nO,1,5\nFe,2,6\nTotal,3,11\n", tmp_path)["x"].tolist() == [1, 2]
    assert len(columns_of("ion,x,y\nO,1,5\nFe,1,6\ntotal,1,11\n", tmp_path)["x"]) == 3


def test_labels_gaps_and_sentinels(tmp_path):
    text = 'ion,x,y\nNa,1,-9999\n"Fe, II",2,\n"C\nIV",3,NA\nO,4,***\nN,5,7\n'
    columns = columns_of(text, tmp_path, fill=[-9999, "***"])
    assert columns["ion"].tolist() == ["Na", "Fe, II", "C IV", "O", "N"]
    np.testing.assert_array_equal(columns["y"], [np.nan] * 4 + [7])


def test_a_bad_cell_matters_only_in_a_column_that_is_read(tmp_path):
    (tmp_path / "a").write_text("x y z\n0 0 1\n1 2 ?\n2 4 3\n3 6 4\n")
    assert float(tx.read(tmp_path / "a", "x", "y")(x=1.5)) == 3


def test_a_header_alone_is_an_empty_row_but_no_table(tmp_path):
    with pytest.raises(tx.TableError, match="no records"):
        columns_of("T,L\n", tmp_path)
    (tmp_path / "full").write_text(CSV)
    rows = tx.read_columns([tmp_path / "table", tmp_path / "full"])["T"]
    assert [row.tolist() for row in rows] == [[], CLEAN["T"]]


@pytest.mark.parametrize("kind", ["ipac", "mrt", "rdb", "fixed_width", "rst"])
def test_the_text_formats_of_astronomy(kind, tmp_path):
    Table(CLEAN, units={"T": "K"}).write(tmp_path / "a", format=f"ascii.{kind}")
    columns = tx.read_columns(tmp_path / "a")
    assert lists(columns) == CLEAN
    assert columns.units.get("T") == ("K" if kind in ("ipac", "mrt") else None)


def test_ecsv_declares_units_masks_and_metadata(tmp_path):
    y = MaskedColumn([1, 2], mask=[False, True], unit="erg / s")
    Table({"x": [0.5, 1.5], "y": y}, meta={"band": "g"}).write(tmp_path / "a", format="ascii.ecsv")
    columns = tx.read_columns(tmp_path / "a")
    np.testing.assert_array_equal(columns["y"], [1, np.nan])
    assert (columns.units, columns.attrs["band"]) == ({"y": "erg / s"}, "g")


@given(
    rows=st.lists(st.tuples(*[st.floats(allow_nan=False)] * 3), min_size=1, max_size=8),
    delimiter=st.sampled_from([",", ";", "\t", " "]),
)
def test_any_numbers_come_back_exactly(rows, delimiter, tmp_path):
    text = "\n".join(delimiter.join(map(str, row)) for row in [("a", "b", "c"), *rows])
    assert list(zip(*columns_of(text, tmp_path).values(), strict=True)) == rows
