"""Whatever is saved comes back whole."""

import jax
import numpy as np
import pytest
from table_kinds import KINDS, assert_identical

import tabulax as tx

SUFFIXES = [".h5", ".zarr", ".fits"]


def again(table, path, **keywords):
    tx.save(table, path, overwrite=True)
    return tx.load(path, **keywords)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_comes_back_bit_for_bit(kind, dtype, tmp_path):
    table = KINDS[kind]()
    for suffix in SUFFIXES:
        assert_identical(again(table, tmp_path / f"t{suffix}"), table)
