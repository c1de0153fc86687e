"""The unit cube, mapped onto a domain."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from helpers import close
from numpyro import distributions, infer
from test_align import two, white_dwarfs

import tabulax as tx

HALF = {"mass": 0.5, "age": 0.5}


@pytest.mark.parametrize(
    "how", [{"by": "age"}, {"by": "age", "normalize": True}, {"by": "index"}], ids=str
)
def test_two_rows(run, how):
    point, log_jacobian = run(lambda table: table.from_unit(HALF), two().align("age", **how))
    close([point["mass"], point["age"], log_jacobian], [1.5, 1.5, np.log(3)])


@pytest.mark.slow
def test_the_jacobian_is_that_of_the_physical_coordinates(x64):
    rows = {1: {"x": [1, 40], "y": [0, 1]}, 5: {"x": [3, 9], "y": [0, 1]}}
    table = tx.from_rows(rows, ["m", "x"], "y", scale="log").align("x", by="y")

    def physical(u):
        return jnp.stack(list(table.from_unit(m=u[0], x=u[1])[0].values()))

    close(physical(jnp.array([0.5, 0.5])), [5**0.5, (3 * 360) ** 0.25])
    u = jnp.array([0.3, 0.8])
    close(table.from_unit(m=u[0], x=u[1])[1], np.linalg.slogdet(jax.jacfwd(physical)(u))[1])


@pytest.mark.slow
@pytest.mark.parametrize("scale", ["linear", "log"])
def test_the_whole_cube_is_inside(dtype, scale):
    tracks = white_dwarfs().select(age=(1e7, None)) if scale == "log" else white_dwarfs()
    smooth = tracks.with_options(scale={"age": scale}).align("age", by="Teff")
    u, v = np.linspace(0, 1, 501)[:, None], np.array([0, 1e-9, 0.3, 1 - 1e-7, 1])
    point, log_jacobian = smooth.from_unit(mass=u, age=v)
    assert smooth.contains(point).all()
    assert np.isfinite(log_jacobian).all()
    assert np.isnan(smooth.from_unit(mass=0.5, age=1.1)[0]["age"])


def test_bounds_that_jump_are_refused():
    with pytest.raises(tx.TableError, match=r"end apart.*align\('age'"):
        two().from_unit(HALF)
    with pytest.raises(tx.TableError, match='ends="clamp"'):
        two().align("age", by="age", ends="nan").from_unit(HALF)
    assert np.isnan(jax.jit(lambda table: table.from_unit(HALF)[1])(two()))
    grid = tx.from_grid({"mass": [0, 1, 2], "age": [0, 1]}, [[0, 1], [2, np.nan], [1, 1]])
    with pytest.raises(tx.TableError, match="holes.*fill_holes"):
        grid.from_unit(HALF)
    with pytest.raises(tx.TableError, match="no fraction for 'age'"):
        two().from_unit(mass=0.5)


def test_rows_under_different_labels_may_end_apart():
    table = two(method={"mass": "exact"})
    close(table.at(mass=np.array([1, 2])).from_unit(age=0.5)[0]["age"], [2, 1])
    with pytest.raises(tx.TableError, match=r"fix it with at\(\)"):
        table.from_unit(HALF)


@pytest.mark.slow
def test_nuts_on_an_old_white_dwarf(x64, lenient):
    smooth = white_dwarfs()["Teff"].align("age", by="Teff")

    def model():
        cube = {name: numpyro.sample(f"u_{name}", distributions.Uniform()) for name in smooth.axes}
        point, log_jacobian = smooth.from_unit(cube)
        prior = distributions.Normal(1.15, 0.05).log_prob(
            numpyro.deterministic("mass", point["mass"])
        )
        numpyro.deterministic("age", point["age"] / 1e9)
        numpyro.factor("prior", log_jacobian + prior)
        numpyro.sample("Teff", distributions.Normal(smooth(point), 500), obs=3000)

    sampler = infer.MCMC(infer.NUTS(model), num_warmup=1000, num_samples=4000, progress_bar=False)
    sampler.run(jax.random.key(0), extra_fields=["diverging"])
    assert not sampler.get_extra_fields()["diverging"].any()
    mass, age = (np.asarray(sampler.get_samples()[name]) for name in ("mass", "age"))
    # By quadrature. The means may be off by a tenth of a deviation: four errors, at 1,600 samples.
    assert abs(mass.mean() - 1.1335) < 0.0048
    assert abs(age.mean() - 9.31) < 0.091
    np.testing.assert_allclose([mass.std(), age.std()], [0.048, 0.91], rtol=0.1)


def test_a_step_at_the_low_end_of_a_log_axis_is_refused():
    rows = {m: {"age": [first, 1e6, 1e10], "L": [1, 2, 3]} for m, first in ((1, 1e2), (2, 5e4))}
    table = tx.from_rows(rows, ["mass", "age"], "L", scale={"age": "log"})
    with pytest.raises(tx.TableError, match="end apart"):
        table.from_unit(HALF)
    assert np.isnan(jax.jit(lambda t: t.from_unit(HALF)[1])(table))


@pytest.mark.parametrize("other", [np.nan, 1.0], ids=["absent node", "NaN value"])
def test_a_traced_table_with_holes_gives_nan(other):
    columns = {"a": [[0, 1], [1, np.nan]], "b": [[0, 1], [1, other]]}
    table = tx.from_grid({"mass": [0, 1], "age": [0, 1]}, columns)
    point, log_jacobian = jax.jit(lambda t: t.from_unit(HALF))(table)
    assert np.isnan([*point.values(), log_jacobian]).all()
