"""Short forms that many tests use."""

import numpy as np

import tabulax as tx


def curve(x, y, **options):
    return tx.from_grid({"x": x}, y, **options)


def at(table, x):
    return table(x=x)


def close(actual, expected, ulps=16, atol=0.0):
    """Equal to within some rounding steps of the result's own precision."""
    actual = np.asarray(actual)
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=ulps * np.finfo(actual.dtype).eps, atol=atol)


def uneven(rng, count, low=0.0, high=1.0):
    """Ascending knots from `low` to `high`, with no two very close."""
    steps = np.cumsum(rng.uniform(0.2, 1.0, count))
    return low + (high - low) * (steps - steps[0]) / (steps[-1] - steps[0])
