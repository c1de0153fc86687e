"""Saving harms nothing, and a damaged file never gives a wrong number."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor

import h5py
import jax
import numpy as np
import pytest
import zarr
from astropy.io import fits
from hypothesis import given
from hypothesis import strategies as st
from table_kinds import assert_identical, grid, tracks

import tabulax as tx
from tabulax._io import formats
from tabulax._io.store import api, is_ours

every_format = pytest.mark.parametrize("suffix", [".h5", ".zarr", ".fits"])


def saved(path):
    tx.save(tracks(), path)
    return path


def files_of(path):
    return sorted(item for item in [path, *path.rglob("*")] if item.is_file())


@every_format
def test_replacing_needs_overwrite(suffix, tmp_path):
    path = saved(tmp_path / f"t{suffix}")
    with pytest.raises(tx.TableError, match="overwrite=True"):
        tx.save(grid(), path)
    assert_identical(tx.load(path), tracks())
    tx.save(grid(), path, overwrite=True)
    assert_identical(tx.load(path), grid())
    assert list(tmp_path.iterdir()) == [path]


def test_replacing_keeps_links_and_permissions(tmp_path):
    path = saved(tmp_path / "t.h5")
    path.chmod(0o640)
    (tmp_path / "link.h5").symlink_to(path)
    tx.save(grid(), tmp_path / "link.h5", overwrite=True)
    assert_identical(tx.load(path), grid())
    assert path.stat().st_mode & 0o777 == 0o640


def test_no_folder_but_our_own_is_removed(tmp_path):
    (tmp_path / "notes.zarr").mkdir()
    (tmp_path / "notes.h5").mkdir()
    zarr.create_group(tmp_path / "theirs.zarr")
    saved(tmp_path / "added to.zarr")
    for folder in tmp_path.iterdir():
        (folder / "thesis.tex").write_text("mine")
        with pytest.raises(tx.TableError, match="left as it is"):
            tx.save(grid(), folder, overwrite=True)
        assert (folder / "thesis.tex").read_text() == "mine"


def test_a_file_among_the_chunks_is_not_removed(tmp_path):
    (saved(tmp_path / "t.zarr") / "L" / "c" / "notes").write_text("mine")
    with pytest.raises(tx.TableError, match="also holds 'L/c/notes'"):
        tx.save(grid(), tmp_path / "t.zarr", overwrite=True)


def test_a_store_that_cannot_be_swapped_is_put_back_if_the_rename_fails(tmp_path, monkeypatch):
    path, rename = saved(tmp_path / "t.zarr"), os.replace

    def failing(source, target):
        if target == path:
            raise KeyboardInterrupt
        rename(source, target)

    monkeypatch.setattr("tabulax._io.store.replace._swap", lambda *_: False)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "replace", failing)
        tx.save(grid(), path, overwrite=True)
    assert_identical(tx.load(path), tracks())
    tx.save(grid(), path, overwrite=True)
    assert_identical(tx.load(path), grid())
    assert list(tmp_path.iterdir()) == [path]


FULL_DISK = """
import itertools, resource, signal, sys
import numpy as np, tabulax as tx
table = tx.from_grid({"x": np.arange(10.0)}, np.ones((10, 100_000)))
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
for path, size in itertools.product(sys.argv[1:], [10, 2000, 100_000]):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, 100_000))
    try:
        tx.save(table, path, overwrite=True)
    except OSError as error:
        print(error.errno)
"""


def test_a_full_disk_leaves_the_old_file(tmp_path):
    paths = [saved(tmp_path / f"t{suffix}") for suffix in (".fits", ".h5", ".zarr")]
    run = subprocess.run([sys.executable, "-c", FULL_DISK, *paths], capture_output=True, text=True)
    assert (run.returncode, run.stdout.split()) == (0, ["27"] * 9), run.stderr
    assert sorted(tmp_path.iterdir()) == paths
    for path in paths:
        assert_identical(tx.load(path), tracks())


def test_what_cannot_be_saved(tmp_path):
    with pytest.raises(tx.TableError, match="a model or a NamedArray first, not"):
        tx.save(tmp_path / "t.h5", grid())
    with pytest.raises(tx.TableError, match="suffix chooses the format"):
        tx.save(grid(), tmp_path / "t.npz")
    with pytest.raises(tx.TableError, match="outside jit"):
        jax.jit(lambda table: tx.save(table, tmp_path / "t.h5"))(grid())
    with pytest.raises(tx.TableError, match="not all arrays"):
        tx.save(jax.tree.map(lambda _: None, grid()), tmp_path / "t.h5")
    with pytest.raises(FileNotFoundError, match="nowhere"):
        tx.save(grid(), tmp_path / "nowhere" / "t.h5")
    assert not list(tmp_path.iterdir())


def test_files_of_others_are_told_apart(tmp_path):
    h5py.File(tmp_path / "a.h5", "w").close()
    zarr.create_group(tmp_path / "a.zarr")
    fits.writeto(tmp_path / "a.fits", np.ones(2), fits.Header({"VERSION": 1}))
    (tmp_path / "a.csv").write_text("x,y\n1,2\n")
    for path in tmp_path.iterdir():
        assert not is_ours(path)
        with pytest.raises(tx.TableError, match=rf"{path.name}: .* try tabulax.read"):
            tx.load(path)
    assert all(is_ours(saved(tmp_path / f"t{suffix}")) for suffix in (".h5", ".zarr", ".fits"))
    assert not is_ours(tmp_path / "absent.h5")
    with pytest.raises(FileNotFoundError):
        tx.load(tmp_path / "absent.h5")


@every_format
def test_a_newer_version_is_refused_by_name(suffix, tmp_path):
    path = saved(tmp_path / f"t{suffix}")
    if suffix == ".fits":
        fits.setval(path, "VERSION", value=7)
    elif suffix == ".zarr":
        zarr.open_group(path).attrs["tabulax_format_version"] = 7
    else:
        with h5py.File(path, "r+") as file:
            file.attrs["tabulax_format_version"] = 7
    with pytest.raises(tx.TableError, match="format version 7, .* up to version 2: upgrade"):
        tx.load(path)


@every_format
def test_damage_is_an_error_or_harmless(suffix, tmp_path):
    path, table = saved(tmp_path / f"t{suffix}"), tracks()
    originals = {file: file.read_bytes() for file in files_of(path)}
    refusals = []

    @given(st.randoms(use_true_random=True), st.sampled_from(["cut", "flip", "zero", "remove"]))
    def damage(random, how):
        file = random.choice(list(originals))
        content = bytearray(originals[file])
        at = random.choice([k for k, byte in enumerate(content) if byte not in b"\0 "])
        if how == "flip":
            content[at] ^= 1 << random.randrange(8)
        elif how == "zero":
            content[at : at + 16] = bytes(len(content[at : at + 16]))
        file.write_bytes(content[:at] if how == "cut" else content)
        if how == "remove" and file != path:
            file.unlink()
        try:
            assert_identical(tx.load(path), table)
        except tx.TableError as error:
            refusals.append(str(error))
        finally:
            file.write_bytes(originals[file])

    damage()
    assert refusals
    assert all(message.startswith(f"{path}: ") for message in refusals)


def rewrite(path, change=None, **arrays):
    """Edit an HDF5 file of ours and mend its checksums, as a faulty writer would."""
    with h5py.File(path, "r+") as file:
        manifest = json.loads(file.attrs["tabulax_manifest"])
        for name, data in arrays.items():
            file[name][:] = data
            manifest["arrays"][name]["crc32"] = f"{zlib.crc32(file[name][:]):08x}"
        if change:
            change(manifest)
        text = json.dumps(manifest)
        file.attrs.update(tabulax_manifest=text)
        file.attrs.update(tabulax_manifest_crc32=f"{zlib.crc32(text.encode()):08x}")


@pytest.mark.parametrize(
    ("edit", "fault"),
    [
        ({"age_count": [3, 4, 3]}, "'age' has 9 knots, but counts 10"),
        ({"age_count": [8, -1, 2]}, "'age' does not have a count for each"),
        ({"age_count": [2, 5, 2]}, "'age' has knots out of order"),
        ({"mass": [0.5, np.nan, 0.9]}, "'mass' has knots that are not finite"),
        ({"change": lambda m: m["object"]["levels"][0].update(method="sinc")}, "'sinc' is unknown"),
        ({"change": lambda m: m["object"]["columns"][0].update(array="mass")}, "column 'L' holds"),
        ({"change": lambda m: m["object"]["columns"][0].update(array="../x")}, "not followed"),
        ({"change": lambda m: m["object"].update({"class": "os.system"})}, "knows only"),
        ({"change": lambda m: m["object"].pop("levels")}, "the manifest is damaged"),
        ({"change": lambda m: m["arrays"]["L"].update(dtype="O")}, "not numbers"),
        ({"change": lambda m: m["arrays"]["L"].update(shape=[10**15])}, "do not fit its shape"),
    ],
)
def test_sound_checksums_are_not_enough(edit, fault, tmp_path):
    rewrite(saved(tmp_path / "t.h5"), **edit)
    with pytest.raises(tx.TableError, match=f"t.h5: .*{fault}"):
        tx.load(tmp_path / "t.h5")


def test_declared_sizes_meet_the_limit_before_they_are_allocated(tmp_path):
    path, size = saved(tmp_path / "t.h5"), 10**12
    with pytest.raises(tx.TableError, match="max_bytes"):
        tx.load(path, max_bytes=50)
    with h5py.File(path, "r+") as file:
        del file["mass"]
        file.create_dataset("mass", (size,), "f4")
    rewrite(path, lambda m: m["arrays"]["mass"].update(shape=[size], block=[size]))
    with pytest.raises(tx.TableError, match="array 'mass' would bring the size read to 4,000,000,"):
        tx.load(path)


def test_links_out_are_not_followed(tmp_path):
    path, store = saved(tmp_path / "t.h5"), saved(tmp_path / "t.zarr")
    with h5py.File(path, "r+") as file:
        del file["L"]
        file["L"] = h5py.ExternalLink(saved(tmp_path / "other.h5"), "L")
    (store / "L").symlink_to(shutil.move(store / "L", tmp_path / "elsewhere"))
    for linked in (path, store):
        with pytest.raises(tx.TableError, match="'L' is a link.* not followed"):
            tx.load(linked)


@pytest.mark.parametrize("suffix", [".h5", ".zarr", ".fits"])
def test_one_of_several_racing_saves_succeeds(suffix, tmp_path, monkeypatch):
    together, check = threading.Barrier(4), api._check_free

    def checked_together(*arguments):
        check(*arguments)
        together.wait(30)

    def save(number):
        with contextlib.suppress(FileExistsError):
            tx.save(tx.from_grid({"x": [0, 1]}, [number, 0]), tmp_path / f"a{suffix}")
            return number

    monkeypatch.setattr(api, "_check_free", checked_together)
    with ThreadPoolExecutor(4) as pool:
        winners = list(filter(None, pool.map(save, range(1, 5))))
    assert winners == [tx.load(tmp_path / f"a{suffix}").values[0]]


def test_a_file_replaced_as_it_is_opened_is_refused(tmp_path, monkeypatch):
    tx.save(tx.from_grid({"x": [0, 1]}, [1, 2]), tmp_path / "a.h5")
    file_bytes = formats.file_bytes

    def replaced_after(*arguments):
        found = file_bytes(*arguments)
        tx.save(tx.from_grid({"x": [0, 1]}, [3, 4]), tmp_path / "a.h5", overwrite=True)
        return found

    monkeypatch.setattr(formats, "file_bytes", replaced_after)
    with pytest.raises(tx.TableError, match="replaced"):
        tx.load(tmp_path / "a.h5", mmap=True)
