"""Timing, and the record of one comparison.

A benchmark is a function named `bench_*`, in a module of this folder, that yields `Result`s.
"""

import statistics
import time
from dataclasses import dataclass

import jax
import numpy as np


@dataclass(frozen=True)
class Result:
    """Our cost beside a peer's (or a budget's), in the same unit.

    The ratio is theirs / ours and must reach `target`. With `at_most` it is ours / theirs and
    must stay within it. A result with no target is for information.
    """

    work: str
    peer: str
    ours: float
    theirs: float
    target: float | None
    at_most: bool = False
    unit: str = "s"

    @property
    def ratio(self):
        return self.ours / self.theirs if self.at_most else self.theirs / self.ours

    @property
    def met(self):
        if self.target is None:
            return None
        return bool(self.ratio <= self.target if self.at_most else self.ratio >= self.target)


def race(contenders, rounds=11, least=0.02):
    """The median seconds per call of each contender in a mapping, warm and interleaved.

    Quick calls are repeated until a sample takes about `least` seconds.
    """
    repeats = {}
    for name, call in contenders.items():
        seconds(call)
        repeats[name] = max(1, int(least / seconds(call)))
    samples = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, call in contenders.items():
            time.sleep(0.03)  # numba's threads spin on after a call, and would slow the next one
            samples[name].append(seconds(call, repeats[name]))
    return {name: statistics.median(times) for name, times in samples.items()}


def seconds(call, repeats=1):
    start = time.perf_counter()
    for _ in range(repeats):
        jax.block_until_ready(call())
    return (time.perf_counter() - start) / repeats


def against_fastest(work, times, target):
    """The result of a race between "ours" and its peers."""
    peer = min((name for name in times if name != "ours"), key=times.get)
    return Result(work, peer, times["ours"], times[peer], target)


def bound(function, *arguments):
    """A jitted call, with its tables passed as arguments."""
    compiled, arguments = jax.jit(function), jax.device_put(arguments)
    return lambda: compiled(*arguments)


def check(contenders, atol=1e-9):
    """The contenders, once their results are seen to equal ours."""
    expected = jax.tree.leaves(contenders["ours"]())
    for call in contenders.values():
        for result, ours in zip(jax.tree.leaves(call()), expected, strict=True):
            np.testing.assert_allclose(result, ours, atol=atol)
    return contenders


def first_call(function, *arguments):
    """The seconds that a jitted call takes from cold caches, and its result."""
    arguments = jax.block_until_ready(jax.device_put(arguments))
    jax.clear_caches()
    start = time.perf_counter()
    result = jax.block_until_ready(jax.jit(function)(*arguments))
    return time.perf_counter() - start, result
