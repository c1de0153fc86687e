"""The corners of the FITS standard, on files assembled byte by byte."""

import numpy as np
import pytest
from astropy.io import fits
from file_samples import as_lists
from hypothesis import given
from hypothesis import strategies as st

import tabulax as tx


def heap_file(path, form, descriptors, heap, gap=0, **keywords):
    cells = np.array(descriptors, ">i8" if "Q" in form else ">i4")
    header = fits.Header({"XTENSION": "BINTABLE", "BITPIX": 8, "NAXIS": 2})
    header.update(NAXIS1=cells[0].nbytes, NAXIS2=len(cells), PCOUNT=gap + len(heap), GCOUNT=1)
    header.update(TFIELDS=1, TTYPE1="v", TFORM1=form, THEAP=cells.nbytes + gap, **keywords)
    data = cells.tobytes() + b"\xff" * gap + heap
    head = fits.PrimaryHDU().header.tostring() + header.tostring()
    path.write_bytes(head.encode() + data + bytes(-len(data) % 2880))
    return path


def rows_of(*arguments, **keywords):
    return as_lists(tx.read_columns(heap_file(*arguments, **keywords))["v"])


@given(
    pointer=st.sampled_from("PQ"),
    kind=st.sampled_from([("B", "u1"), ("I", ">i2"), ("J", ">i4"), ("K", ">i8")]),
    descriptors=st.lists(st.tuples(st.integers(0, 6), st.integers(0, 50)), min_size=1, max_size=9),
    gap=st.integers(0, 9),
)
def test_rows_may_be_unordered_unaligned_or_shared(pointer, kind, descriptors, gap, tmp_path):
    heap = bytes(range(100, 200))
    expected = [np.frombuffer(heap, kind[1], *descriptor).tolist() for descriptor in descriptors]
    assert rows_of(tmp_path / "a", f"1{pointer}{kind[0]}(6)", descriptors, heap, gap) == expected


def test_a_heap_longer_than_one_gather(tmp_path):
    numbers = np.arange(400_000, dtype=">f4")
    spans = [(70_000, 5), (3, 300_000), (0, 2**30), (150_000, 100_000), (9, 0)]
    descriptors = [(count, 4 * start % 2**31) for count, start in spans]
    expected = [numbers[start : start + count].tolist() for count, start in spans]
    assert rows_of(tmp_path / "a", "PE", descriptors, numbers.tobytes()) == expected


def test_every_row_is_scaled_and_nulls_are_nan(tmp_path):
    heap = np.array([1, 2, 3, -7, 5], ">i2").tobytes()
    scaling = {"TSCAL1": 0.5, "TZERO1": 10, "TNULL1": -7}
    first, second = rows_of(tmp_path / "a", "PI", [(2, 0), (3, 4)], heap, **scaling)
    np.testing.assert_array_equal(first + second, [10.5, 11, 11.5, np.nan, 12.5])


@pytest.mark.parametrize(("code", "bits"), [("I", 16), ("J", 32), ("K", 64)])
def test_unsigned_integers_are_exact(code, bits, tmp_path):
    half = 2 ** (bits - 1)
    heap = np.array([-half, half - 2], f">i{bits // 8}").tobytes()
    assert rows_of(tmp_path / "a", f"P{code}", [(2, 0)], heap, TZERO1=half) == [[0, 2**bits - 2]]


def test_tdim_gives_trailing_dimensions(tmp_path):
    heap = np.arange(6, dtype=">f4").tobytes()
    found = rows_of(tmp_path / "a", "PE(4)", [(4, 0), (2, 16)], heap, TDIM1="(2,2)")
    assert found == [[[0, 1], [2, 3]], [[4, 5]]]


def test_the_offset_of_an_empty_row_means_nothing(tmp_path):
    assert rows_of(tmp_path / "a", "PB", [(0, -5), (1, 0)], b"\x07") == [[], [7]]


@pytest.mark.parametrize("form", ["PE", "QE"])
@pytest.mark.parametrize("descriptor", [(3, 0), (1, 5), (-1, 0), (1, -4), (2**31 - 1, 2**31 - 1)])
def test_a_descriptor_past_the_heap_names_its_row(form, descriptor, tmp_path):
    with pytest.raises(tx.TableError, match=r"bad: row 1 of column 'v' of HDU 1.*past the heap"):
        rows_of(tmp_path / "bad", form, [(1, 0), descriptor], bytes(8))


def test_fixed_columns_of_every_type_agree_with_astropy(tmp_path):
    numbers = np.arange(12).reshape(2, 6)
    columns = [fits.Column(code, f"6{code}", array=numbers) for code in "BIJKEDCM"]
    columns += [
        fits.Column("cube", "6E", dim="(3,2)", array=numbers.reshape(2, 2, 3)),
        fits.Column("flag", "L", array=[True, False]),
        fits.Column("bits", "11X", array=np.arange(22).reshape(2, 11) % 3 == 0),
        fits.Column("word", "5A", array=["ab", "c d"]),
        fits.Column("words", "6A", dim="(3,2)", array=[["a", "bc"], ["def", ""]]),
        fits.Column("scaled", "E", bscale=2, bzero=1, array=np.array([3.0, 5.0])),
    ]
    fits.BinTableHDU.from_columns(columns).writeto(tmp_path / "a")
    expected = fits.getdata(tmp_path / "a")
    found = tx.read_columns(tmp_path / "a")
    assert list(found) == expected.names
    for name, data in found.items():
        assert data.dtype.isnative
        assert data.tolist() == expected[name].tolist()


def test_ascii_tables_and_compressed_images(tmp_path):
    image = np.arange(12, dtype=np.uint16).reshape(3, 4) + 40_000
    text = fits.TableHDU.from_columns([fits.Column("x", "D12.4", unit="m", array=[1.5, 2.5])])
    hdus = [fits.PrimaryHDU(image), text, fits.CompImageHDU(image[:2], name="SMALL")]
    fits.HDUList(hdus).writeto(tmp_path / "a")
    columns = tx.read_columns(tmp_path / "a")
    assert (columns["x"].tolist(), columns.units) == ([1.5, 2.5], {"x": "m"})
    assert columns["PRIMARY"].tolist() == image.tolist()
    assert columns["SMALL"].tolist() == image[:2].tolist()
