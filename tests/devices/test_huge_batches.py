"""A hundred million queries, by the compiler's account of the memory: nothing is run."""

import jax
import numpy as np
import pytest
from device_cases import CASES

COUNT, BATCH = 10**8, 10**5


@pytest.mark.parametrize("name", ["linear", "scattered"])
def test_scratch_memory_follows_the_batch_size(name):
    make, function = CASES[name]

    def in_batches(table, x):
        return jax.lax.map(lambda x: function(table, x), x, batch_size=BATCH)

    queries = jax.ShapeDtypeStruct((COUNT,), np.float32)
    memory = jax.jit(in_batches).lower(make(), queries).compile().memory_analysis()
    assert memory.output_size_in_bytes >= 4 * COUNT
    assert memory.temp_size_in_bytes < 400 * BATCH  # a tenth of the queries themselves
