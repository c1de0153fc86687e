"""Tables inside the libraries that people fit with, on problems whose answers are known."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
import optimistix as optx
import pytest
from helpers import uneven
from numpyro.infer import MCMC, NUTS
from scipy.optimize import least_squares

import tabulax as tx

pytestmark = pytest.mark.usefixtures("lenient")


def ragged(columns):
    """Three rows, at m = 0, 1 and 2, each with its own knots from x = 0 to 1."""
    rng = np.random.default_rng(0)
    knots = [uneven(rng, count) for count in (4, 7, 5)]
    return {m: {"x": x, **columns(m, x)} for m, x in enumerate(knots)}


def by_numpy(rows, column, m, x):
    return np.interp(m, list(rows), [np.interp(x, row["x"], row[column]) for row in rows.values()])


@pytest.mark.slow
def test_nuts_samples_a_known_posterior():
    # The columns are linear in the coordinates, so the posterior is a Gaussian.
    design, truth, error = np.array([[1.0, 2.0], [1.0, -1.0]]), np.array([1.0, 0.4]), 0.05
    rows = ragged(lambda m, x: {"a": m + 2 * x, "b": m - x})

    def model(table):
        m, x = numpyro.sample("m", dist.Uniform(0, 2)), numpyro.sample("x", dist.Uniform(0, 1))
        values = table(m=m, x=x)
        predicted = jnp.stack([values["a"], values["b"]])
        numpyro.sample("data", dist.Normal(predicted, error), obs=design @ truth)

    mcmc = MCMC(
        NUTS(model), num_warmup=300, num_samples=2000, progress_bar=False, jit_model_args=True
    )
    mcmc.run(jax.random.key(0), tx.from_rows(rows, ["m", "x"]))

    samples = np.array([mcmc.get_samples()[name] for name in "mx"])
    sigma = error * np.sqrt(np.diag(np.linalg.inv(design.T @ design)))
    assert not mcmc.get_extra_fields()["diverging"].any()
    assert (np.abs(samples.mean(axis=1) - truth) < 0.15 * sigma).all()
    np.testing.assert_allclose(samples.std(axis=1), sigma, rtol=0.1)


def test_optimistix_finds_the_minimum_that_scipy_does(x64):
    rows = ragged(lambda m, x: {"y": np.exp(-(1 + m) * x)})
    x = np.linspace(0.05, 0.95, 30)

    def by_hand(m, scale):
        return scale * np.array([by_numpy(rows, "y", m, each) for each in x])

    data = by_hand(1.4, 3.0) + np.random.default_rng(1).normal(0, 0.02, len(x))
    expected = least_squares(lambda p: by_hand(*p) - data, [0.5, 1.0], xtol=1e-14, ftol=1e-14).x

    fit = optx.least_squares(
        lambda p, table: p[1] * table(m=p[0], x=x) - data,
        optx.LevenbergMarquardt(rtol=1e-9, atol=1e-9),
        jnp.array([0.5, 1.0]),
        args=tx.from_rows(rows, ["m", "x"], "y"),
    )
    np.testing.assert_allclose(fit.value, expected, rtol=1e-6)


def test_optax_recovers_the_values_of_a_table():
    rows = ragged(lambda m, x: {"y": np.sin(5 * x + m)})
    m, x = np.random.default_rng(2).uniform([0, 0], [2, 1], (400, 2)).T
    data = np.array([by_numpy(rows, "y", *point) for point in zip(m, x, strict=True)])
    table = tx.from_rows(ragged(lambda m, x: {"y": 0 * x}), ["m", "x"], "y")
    optimiser = optax.adam(0.05)

    @jax.jit
    def step(table, state):
        def loss(values):
            return jnp.mean((table.with_values(values)(m=m, x=x) - data) ** 2)

        updates, state = optimiser.update(jax.grad(loss)(table.values), state)
        return table.with_values(optax.apply_updates(table.values, updates)), state

    state = optimiser.init(table.values)
    for _ in range(400):
        table, state = step(table, state)
    expected = np.concatenate([row["y"] for row in rows.values()])
    np.testing.assert_allclose(table.values, expected, atol=1e-4)


def test_importing_tabulax_imports_no_file_format_library():
    command = [sys.executable, "-c", "import sys, tabulax; print(*sys.modules)"]
    imported = set(subprocess.check_output(command, text=True).split())
    formats = {"astropy", "h5py", "h5netcdf", "zarr", "xarray", "scipy.io"}
    assert "tabulax.astro" in imported
    assert not imported & (formats | {"scipy.spatial", "matplotlib", "pandas", "awkward"})
