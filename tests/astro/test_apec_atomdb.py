"""`read_apec` on AtomDB itself: XSPEC's answers, the excerpt, the demo and NUTS."""

import json
import re

import jax
import numpy as np
import pytest

import tabulax as tx
from tabulax._base import data
from tabulax._cli import main

pytestmark = pytest.mark.optimised
EXCERPT = [data.path(f"apec/apec_excerpt_{kind}.fits.gz") for kind in ("coco", "line")]


def whole(shared):
    return [shared / f"data/apec/apec_v3.0.9_{kind}.fits.gz" for kind in ("coco", "line")]


def references(shared):
    arrays = np.load(shared / "reference/apec.npz")
    for case in json.loads((shared / "reference/apec.json").read_text()):
        number = case.pop("case")
        yield arrays[f"edges_{number}"], case, arrays[f"expected_{number}"]


@pytest.mark.slow
def test_xspec(shared, dtype):
    plasma = tx.astro.read_apec(*whole(shared))
    for edges, case, expected in references(shared):
        flux = np.asarray(plasma(edges, **case), float)
        if dtype is np.float32:
            flux, expected = (array.reshape(-1, 100).sum(axis=1) for array in (flux, expected))
        exact = dtype is np.float64 and case["velocity"] is None
        np.testing.assert_allclose(flux, expected, rtol=1e-9 if exact else 1e-3)

    # Cool plasmas have the faintest tails, and lists of lines that take many chunks.
    edges = np.geomspace(0.005, 120, 3001)
    slope = jax.jit(jax.grad(lambda x, model: model(edges, *x).sum()))
    for kT in (0.001, 0.1, 80.0):
        assert np.isfinite(slope(np.array([kT, 0.3, 0.05, 200.0], dtype), plasma)).all()


@pytest.mark.slow
def test_other_solar_abundances(shared, x64):
    arrays = np.load(shared / "reference/solar.npz")
    for case in json.loads((shared / "reference/solar.json").read_text()):
        number, solar = case.pop("case"), case.pop("solar")
        plasma = tx.astro.read_apec(*whole(shared), solar=solar, select={"kT": (case["kT"],) * 2})
        flux, rtol = plasma(arrays[f"edges_{number}"], **case), 1e-3 if case["velocity"] else 1e-6
        np.testing.assert_allclose(flux, arrays[f"expected_{number}"], rtol)


@pytest.mark.slow
def test_the_excerpt_gives_what_the_whole_does(shared, x64):
    plasma = tx.astro.read_apec(*EXCERPT)
    edges, case, expected = list(references(shared))[2]
    np.testing.assert_allclose(plasma(edges, **case), expected, rtol=1e-9)
    assert np.isnan(plasma(2 * edges, **case)[-1])


def demo_that_recovers_the_truth(capsys, *options):
    assert main(["demo", "plasma", *map(str, options)]) == 0
    printed = capsys.readouterr().out
    found = re.findall(r"([\d.]+) \+/- ([\d.]+)  \(simulated: ([\d.]+)\)", printed)
    best, error, truth = np.array(found, float).T
    assert "is simulated" in printed and len(best) == 4
    assert (np.abs(best - truth) < 4 * error).all() and (error < 0.05 * truth).all()
    return printed


@pytest.mark.slow
def test_demo(capsys, lenient):
    demo_that_recovers_the_truth(capsys)


@pytest.mark.slow
def test_demo_on_the_users_files(capsys, lenient, shared):
    coco, line = whole(shared)
    rmf, arf = (shared / f"data/responses/chandra_3c273/3c273.{kind}" for kind in ("rmf", "arf"))
    options = "--coco", coco, "--line", line, "--response", rmf, "--arf", arf
    printed = demo_that_recovers_the_truth(capsys, *options)
    assert all(file.name in printed for file in (coco, line, rmf))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--coco a.fits", "both --coco and --line"),
        ("--arf a.arf", "needs --response"),
        ("--response chandra_3c273/3c273.rmf --arf xmm_pn_ngc7793/PN.arf", "PN.arf"),
        ("--response fermi_gbm/gll_cspec_bn080916009_v10.rsp", "no bins from 0.5 to 10 keV"),
    ],
)
def test_demo_refuses_files_that_cannot_serve(capsys, monkeypatch, shared, options, message):
    monkeypatch.chdir(shared / "data/responses")
    assert main(["demo", "plasma", *options.split()]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_default_nuts_recovers_the_truth(lenient):
    import numpyro
    from numpyro import distributions, infer

    plasma = tx.astro.read_apec(*EXCERPT, select={"kT": (2.5, 5), "energy": (6.5, 7.1)})
    edges = np.linspace(6.4, 6.9, 126)
    truth = {"kT": 3.8, "abundance": 0.4, "redshift": 0.02}
    ranges = {"kT": (2.5, 5), "abundance": (0.1, 1), "redshift": (0.0195, 0.021)}

    def expected(**parameters):
        return 3e7 * plasma(edges, velocity=200.0, **parameters)

    def model(counts):
        drawn = {n: numpyro.sample(n, distributions.Uniform(*ends)) for n, ends in ranges.items()}
        numpyro.sample("counts", distributions.Poisson(expected(**drawn)), obs=counts)

    counts = np.random.default_rng(0).poisson(expected(**truth))
    sampler = infer.MCMC(infer.NUTS(model), num_warmup=150, num_samples=150, progress_bar=False)
    sampler.run(jax.random.key(0), counts)
    assert not sampler.get_extra_fields()["diverging"].any()
    for name, draws in sampler.get_samples().items():
        assert abs(draws.mean() - truth[name]) < 4 * draws.std()
        assert 0 < draws.std() < 0.05 * np.ptp(ranges[name])
