"""Compare four forced CPU devices with one. Prints a line of JSON for each check.

    PYTHONPATH=tests python tests/devices/sharded_checks.py [CASE[:MODE] ...]

With no arguments it takes every case in every mode, which is more than the test suite can afford.
"""

import contextlib
import json
import re
import sys
import traceback
from functools import cache

import jax
import numpy as np
import table_kinds as kinds
from device_cases import CASES, EDGES, X, lines, on_plane, on_tracks, track, with_gradients
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import tabulax as tx

MODES = ("auto", "explicit", "set_mesh", "shard_map")
WHOLE, SPLIT = PartitionSpec(), PartitionSpec("d")


def stack_of(*tables):
    return tx.stack([tables[k % len(tables)].map(lambda v, k=k: (1 + k) * v) for k in range(8)])


def stacked_tracks():
    return stack_of(kinds.tracks()["T"], kinds.shorter()["T"])


STACKS = {
    "stack": (stacked_tracks, on_tracks),
    "stack integrate": (stacked_tracks, lambda t, x: track(t, x).integrate(EDGES)),
    "stack scattered": (lambda: stack_of(kinds.scattered(), kinds.scattered(9)), on_plane),
    "stack gaussian": (
        lambda: stack_of(lines()),
        lambda t, x: t.at(kT=1 + x, Z=1).deposit(EDGES, x),
    ),
}


@cache
def on_one_device(name):
    make, function = (CASES | STACKS)[name]
    table, function = make(), jax.vmap(function) if name in STACKS else function
    expected = jax.device_get(jax.jit(with_gradients(function))(table, X))
    assert np.isfinite(expected[0]).mean() > 0.3 and any(map(np.any, jax.tree.leaves(expected[1])))
    return table, function, expected


def check(name, mode):
    table, function, expected = on_one_device(name)
    mesh = jax.make_mesh((4,), ("d",), (AxisType.Auto if mode == "auto" else AxisType.Explicit,))
    specs = SPLIT if name in STACKS else WHOLE, SPLIT
    arguments = jax.device_put((table, X), tuple(NamedSharding(mesh, spec) for spec in specs))
    if mode == "shard_map":
        function = jax.shard_map(function, mesh=mesh, in_specs=specs, out_specs=SPLIT)
    with jax.set_mesh(mesh) if mode == "set_mesh" else contextlib.nullcontext():
        program = jax.jit(with_gradients(function)).lower(*arguments).compile()
        with jax.transfer_guard("disallow"):
            found = program(*arguments)
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        scale = np.abs(np.nan_to_num(theirs)).max(initial=0)
        np.testing.assert_allclose(ours, theirs, rtol=2e-5, atol=2e-6 * scale)
    # A gradient in a shared table takes an all-reduce. Nothing else should cross devices.
    moves = re.findall(r"= (\S+) (?:all-gather|all-to-all|collective-permute)", program.as_text())
    split = found[0].sharding.is_equivalent_to(NamedSharding(mesh, SPLIT), found[0].ndim)
    return {"moves": moves, "split": split}


def check_direct_calls():
    """Outside jit, with a table that was never put on the mesh, and queries that broadcast."""
    table = tx.from_grid({"x": [0, 1], "y": [0, 1]}, [[0, 1], [2, 3]])
    mesh = jax.make_mesh((2, 2), ("a", "b"))
    y = jax.device_put(X, NamedSharding(mesh, PartitionSpec(("a", "b"))))
    for context in (contextlib.nullcontext, lambda: jax.set_mesh(mesh)):
        with context():
            found = table.at(x=X[:, None])(y=y)
            slopes = jax.jvp(lambda y: table(x=0.5, y=y), (y,), (y,))[1]
        assert found.sharding.spec == PartitionSpec(None, ("a", "b"))
        np.testing.assert_allclose(found, 2 * X[:, None] + X[None, :], rtol=1e-6)
        np.testing.assert_allclose(slopes, X, rtol=1e-6)
    return {"moves": [], "split": True}


if __name__ == "__main__":
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 4)
    jax.config.update("jax_numpy_rank_promotion", "raise")
    jax.config.update("jax_numpy_dtype_promotion", "strict")
    jax.config.update("jax_disable_most_optimizations", True)  # LLVM's: they come after sharding
    for job in sys.argv[1:] or ["direct:explicit", *CASES, *STACKS]:
        name, *modes = job.split(":")
        for mode in modes or MODES:
            try:
                outcome = check_direct_calls() if name == "direct" else check(name, mode)
            except Exception:
                outcome = {"error": traceback.format_exc(limit=-6)}
            print(json.dumps({"job": f"{name}:{mode}", **outcome}), flush=True)
