"""Files of every released format version open whole, and the format does not drift."""

import json
import re
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from format_fixtures import EXACT, MODELS, answers
from table_kinds import assert_identical

import tabulax as tx
from tabulax._io.store.manifest import VERSION
from tabulax._table.model import KINDS

ARCHIVES = {v: Path(__file__).with_name(f"format_{v}.zip") for v in range(1, VERSION + 1)}


def saved_files():
    for version, path in ARCHIVES.items():
        with zipfile.ZipFile(path) as archive:
            names = {name.split("/")[0] for name in archive.namelist()} - {"answers.json"}
        yield from ((version, name) for name in sorted(names))


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    folders = {version: tmp_path_factory.mktemp(f"format_{version}") for version in ARCHIVES}
    for version, folder in folders.items():
        with zipfile.ZipFile(ARCHIVES[version]) as archive:
            archive.extractall(folder)
    return folders


def manifest(path):
    with h5py.File(path) as file:
        return json.loads(file.attrs["tabulax_manifest"])


@pytest.mark.parametrize(("version", "file"), list(saved_files()))
def test_every_version_opens_whole(folders, version, file, x64, tmp_path):
    folder = folders[version]
    name, loaded = Path(file).stem, tx.load(folder / file)
    if name in MODELS:
        expected = json.loads((folder / "answers.json").read_text())[name]
        for found, wanted in zip(answers(name, loaded), expected, strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-12)
    else:
        assert_identical(loaded, EXACT[name]())
    tx.save(loaded, tmp_path / "again.h5")
    if version == VERSION:
        assert manifest(tmp_path / "again.h5") == manifest(folder / f"{name}.h5")


def test_the_manual_lists_the_parts_of_every_model(folders):
    page = (Path(__file__).parents[2] / "docs/schema.md").read_text("utf-8")
    saved = [manifest(folders[VERSION] / f"{name}.h5")["object"] for name in MODELS]
    ours = {kind for kind, cls in KINDS.items() if cls.__module__.startswith("tabulax")}
    assert {model["class"] for model in saved} == ours
    for model in (model for model in saved if "parts" in model):
        (row,) = [
            line for line in page.splitlines() if line.startswith(f"| `{model['class']}` | `")
        ]
        assert re.findall(r"`(\w+)`", row)[1:] == [n for n in model["parts"] if n[-2:] != "_1"]
