"""One small ragged table, written in every layout by the format's own library."""

import h5py
import numpy as np
import xarray as xr
import zarr
from astropy.io import fits
from astropy.table import Table

MASS = np.array([0.5, 1.0, 2.0, 4.0])
AGE = [[1.0, 2.0, 4.0], [0.5, 3.0], [0.0, 1.0, 2.0, 3.0, 5.0], [1.0, 2.5]]


def luminosity(ages):
    return [10.0 * (row + 1) + np.square(np.array(age, float)) for row, age in enumerate(ages)]


def flat(rows):
    return np.concatenate([np.array(row, float) for row in rows])


def counts(rows):
    return np.array([len(row) for row in rows], np.int32)


def offsets(rows):
    return np.concatenate([[0], np.cumsum(counts(rows))])


def padded(rows, fill):
    out = np.full((len(rows), max(2, *map(len, rows))), fill, float)
    for number, row in enumerate(rows):
        out[number, : len(row)] = row
    return out


def objects(rows):
    out = np.empty(len(rows), object)
    for number, row in enumerate(rows):
        out[number] = np.array(row, float)
    return out


def table_hdu(name=None, **columns):
    made = [fits.Column(key, form, array=data) for key, (form, data) in columns.items()]
    return fits.BinTableHDU.from_columns(made, name=name)


def write_h5(path, **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)
    return path


def write_zarr(path, version, **arrays):
    group = zarr.open_group(path, mode="w", zarr_format=version)
    for name, data in arrays.items():
        group.create_array(name, data=np.asarray(data))
    return path


def fits_vlen(pointer):
    def write(path, mass, age, lum):
        form = f"{pointer}D()"
        table_hdu(mass=("D", mass), age=(form, objects(age)), L=(form, objects(lum))).writeto(path)

    return write


def fits_counted(count_name, junk):
    def write(path, mass, age, lum):
        form = f"{padded(age, 0).shape[1]}D"
        columns = {count_name: ("J", counts(age))}
        columns |= {"age": (form, padded(age, junk)), "L": (form, padded(lum, junk))}
        table_hdu(mass=("D", mass), **columns).writeto(path)

    return write


def fits_hdus(indexed):
    def write(path, mass, age, lum):
        hdus = [fits.PrimaryHDU(), *[table_hdu("INDEX", mass=("D", mass))] * indexed]
        for node, x, y in zip(mass, age, lum, strict=True):
            hdus.append(table_hdu("TRACK", age=("D", np.array(x, float)), L=("D", y)))
            hdus[-1].header.update({} if indexed else {"MASS": node})
        fits.HDUList(hdus).writeto(path)

    return write


def h5_vlen(order):
    def write(path, mass, age, lum):
        with h5py.File(path, "w") as file:
            file["mass"] = mass
            for name, rows in (("age", age), ("L", lum)):
                kind = h5py.vlen_dtype(np.dtype(f"{order}f8"))
                dataset = file.create_dataset(name, (len(rows),), kind)
                for number, row in enumerate(rows):
                    if len(row):
                        dataset[number] = np.array(row, f"{order}f8")

    return write


def marked(save, name, marks):
    def write(path, mass, age, lum):
        save(path, mass=mass, age=flat(age), L=flat(lum), **{name: marks(age)})

    return write


def h5_ragged_groups(path, mass, age, lum):
    ends = offsets(age)[1:]
    arrays = {"t/age/flattened_data": flat(age), "t/age/cumulative_length": ends}
    arrays |= {"t/L/flattened_data": flat(lum), "t/L/cumulative_length": ends, "t/mass": mass}
    write_h5(path, **arrays)


def h5_groups(path, mass, age, lum):
    with h5py.File(path, "w") as file:
        for number, (node, x, y) in enumerate(zip(mass, age, lum, strict=True)):
            group = file.create_group(f"tracks/row_{number + 8}")
            group.update(age=np.array(x, float), L=y)
            group.attrs["mass"] = node


def h5_records(path, mass, age, lum):
    with h5py.File(path, "w") as file:
        for number, (node, x, y) in enumerate(zip(mass, age, lum, strict=True)):
            file[f"track{number}"] = np.rec.fromarrays([np.array(x, float), y], names="age,L")
            file[f"track{number}"].attrs["Mass"] = node


def h5_filled(path, mass, age, lum):
    with h5py.File(path, "w") as file:
        file["mass"] = mass
        file.create_dataset("age", data=padded(age, -999), fillvalue=-999)
        file.create_dataset("L", data=padded(lum, -999), fillvalue=-999)


def h5_lengths(path, mass, age, lum):
    write_h5(path, mass=mass, age=padded(age, 0), L=padded(lum, 0), lengths=counts(age))


def contiguous(mass, age, lum):
    size = ("track", counts(age), {"sample_dimension": "obs"})
    coords = {"mass": ("track", mass), "age": ("obs", flat(age))}
    return xr.Dataset({"L": ("obs", flat(lum)), "row_size": size}, coords)


def indexed(mass, age, lum):
    index = np.repeat(np.arange(len(mass), dtype=np.int32), counts(age))
    mixed = np.argsort(flat([range(len(row)) for row in age]), kind="stable")
    which = ("obs", index[mixed], {"instance_dimension": "track"})
    coords = {"mass": ("track", mass), "age": ("obs", flat(age)[mixed])}
    return xr.Dataset({"L": ("obs", flat(lum)[mixed]), "which": which}, coords)


def incomplete(mass, age, lum):
    both = ("track", "obs")
    coords = {"mass": ("track", mass), "age": (both, padded(age, np.nan))}
    return xr.Dataset({"L": (both, padded(lum, np.nan))}, coords, {"featureType": "profile"})


SAVERS = {
    "netcdf3": lambda data, path: data.to_netcdf(path, engine="scipy"),
    "netcdf4": lambda data, path: data.to_netcdf(path, engine="h5netcdf"),
    "zarr2": lambda data, path: data.to_zarr(path, zarr_format=2),
    "zarr3": lambda data, path: data.to_zarr(path, zarr_format=3, consolidated=False),
}


def through_xarray(make, save):
    return lambda path, *table: save(make(*table), path)


def ecsv_rows(path, mass, age, lum):
    Table({"mass": mass, "age": objects(age), "L": objects(lum)}).write(path, format="ascii.ecsv")


def zarr_saver(version):
    return lambda path, **arrays: write_zarr(path, version, **arrays)


# Layouts that keep their rows, so that read_columns gives a Ragged.
LAYOUTS = {
    "fits-P": fits_vlen("P"),
    "fits-Q": fits_vlen("Q"),
    "fits-count": fits_counted("NPTS", 0),
    "fits-count-junk": fits_counted("N", 77),
    "fits-keyword": fits_hdus(False),
    "fits-index": fits_hdus(True),
    "h5-vlen": h5_vlen("<"),
    "h5-vlen-big-endian": h5_vlen(">"),
    "h5-offsets": marked(write_h5, "offsets", offsets),
    "h5-ends": marked(write_h5, "ends", lambda rows: offsets(rows)[1:]),
    "h5-counts": marked(write_h5, "counts", counts),
    "h5-ragged-groups": h5_ragged_groups,
    "h5-groups": h5_groups,
    "h5-records": h5_records,
    "h5-fill": h5_filled,
    "h5-lengths": h5_lengths,
    "zarr2-offsets": marked(zarr_saver(2), "offsets", offsets),
    "zarr3-offsets": marked(zarr_saver(3), "offsets", offsets),
    "ecsv": ecsv_rows,
    **{
        f"{name}-{make.__name__}": through_xarray(make, save)
        for name, save in SAVERS.items()
        for make in (contiguous, indexed, incomplete)
    },
}


def write_sample(layout, folder, age=AGE):
    """The path has no suffix: a format is told by its content."""
    path = folder / layout
    LAYOUTS[layout](path, MASS[: len(age)], age, luminosity(age))
    return path


def as_lists(rows):
    return [np.asarray(row).tolist() for row in rows]


def assert_is_sample(table, axes=("mass", "age"), column="L"):
    """Every knot and every midpoint of every row, and nothing beyond a row's end."""
    assert table.axes == tuple(axes)
    at, expected = [], []
    for mass, age, lum in zip(MASS, AGE, luminosity(AGE), strict=True):
        points = np.arange(-0.5, 6, 0.25)
        at += [(mass, point) for point in points]
        expected += list(np.interp(points, age, lum, left=np.nan, right=np.nan))
    found = table(dict(zip(axes, np.transpose(at), strict=True)))
    np.testing.assert_allclose(found[column] if column else found, expected, rtol=1e-6)
