"""`tabulate` and `tabulate_model`."""

import multiprocessing
import os
import re
import subprocess
import sys
import types
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor

import jax
import numpy as np
import pytest
from astropy import units as u
from scipy.special import gammainc

import tabulax as tx

pytestmark = pytest.mark.usefixtures("x64")
RANGES = {"x": (0, 1), "y": (0.5, 2)}


def bump(x, y):
    return 2 + np.exp(-x * y) * np.cos(3 * y)


class Counted:
    def __init__(self, function):
        self.function, self.points = function, []

    def __call__(self, **point):
        self.points.append(tuple(point.values()))
        return self.function(**point)


def true_error(table, function, ranges, floor=0.0):
    rng = np.random.default_rng(5)
    points = {name: rng.uniform(*ends, 500) for name, ends in ranges.items()}
    expected = function(**points)
    return np.max(np.abs(table(points) - expected) / (floor + np.abs(expected)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "ranges", "options", "budget"),
    [
        (bump, RANGES, {"rtol": 1e-5}, 1500),
        (lambda x: 2 + np.sin(200 * x), {"x": (0, 1)}, {}, 1500),
        (lambda x: 2 + np.sin(8 * np.pi * x), {"x": (0, 1)}, {}, 500),
        (lambda x: 1 + np.exp(-(((x - 0.37) / 0.004) ** 2)), {"x": (0, 1)}, {}, 700),
        (lambda x: 1 + np.abs(x - 0.3), {"x": (0, 1)}, {}, 600),
        (lambda x: np.sin(x), {"x": (0, 10)}, {"atol": 1e-4}, 400),
        (lambda x, y: 1 + np.exp(-((x - 0.3) ** 2 + (y - 1) ** 2) / 0.005), RANGES, {}, 4000),
        (
            lambda a, b, c, d: np.sqrt(1 + a * b + c * d + a * d),
            dict.fromkeys("abcd", (0, 1)),
            {},
            1500,
        ),
        (lambda x, y, z: np.exp(x) + y * z, RANGES | {"z": (1, 2)}, {}, 300),
    ],
)
def test_the_stated_error_is_the_true_one(function, ranges, options, budget):
    counted = Counted(function)
    table = tx.tabulate(counted, ranges, **options)
    rtol = options.get("rtol", 1e-3)
    assert table.attrs["error"] <= rtol
    floor = options.get("atol", 0) / rtol
    assert true_error(table, function, ranges, floor) < 2 * table.attrs["error"]
    assert table.attrs["calls"] == len(counted.points) == len(set(counted.points)) < budget
    for (low, high), x in zip(ranges.values(), np.transpose(counted.points), strict=True):
        assert (x.min(), x.max()) == (low, high)


@pytest.mark.slow
def test_dicts_arrays_logs_and_units():
    def model(T, g):
        return {"flux": T ** np.array([1.0, 4.0]), "radius": g * u.km if g < 1 else 1e3 * g * u.m}

    ranges = {"T": (10 * u.K, 1e4 * u.K), "g": (0.5, 2)}
    table = tx.tabulate(lambda T, g: model(T, g), ranges, scale={"T": "log", "flux": "log"})
    assert table.units == {"T": "K", "radius": "m"} and table.attrs["calls"] < 150
    np.testing.assert_allclose(table(T=0.3 * u.kK, g=0.7)["flux"], [300, 300**4], rtol=1e-12)
    assert jax.grad(lambda g: table(T=50, g=g)["radius"])(0.7) == pytest.approx(1e3)


def noisy(x, y):
    return bump(x, y) + 0.02 * np.sin(1e12 * (x + np.pi * y))


@pytest.mark.parametrize(
    ("function", "options", "reason"),
    [
        (noisy, {}, "noisy or discontinuous"),
        (lambda x, y: bump(x, y) + 0.1 * (x > 0.37), {}, r"at x=0\.3.*noisy or discontinuous"),
        (bump, {"rtol": 1e-9, "max_calls": 400}, "more than max_calls=400"),
    ],
)
def test_a_miss_is_refused_with_a_tolerance_that_passes(function, options, reason):
    counted = Counted(function)
    with pytest.raises(tx.TableError, match=reason) as caught:
        tx.tabulate(counted, RANGES, **options)
    assert len(counted.points) <= options.get("max_calls", 1000)
    rtol = float(re.search(r"rtol=(\S+) would pass", str(caught.value))[1])
    assert tx.tabulate(function, RANGES, **options | {"rtol": rtol}).attrs["error"] <= rtol


def test_float32_cannot_claim_more_than_it_holds():
    with jax.enable_x64(False), pytest.raises(tx.TableError, match="rounding to float32"):
        tx.tabulate(lambda x: np.exp(x), {"x": (0, 1)}, rtol=1e-9)
    counted = Counted(lambda x: 1e44 * x)
    with jax.enable_x64(False), pytest.raises(tx.TableError, match="overflows float32"):
        tx.tabulate(counted, {"x": (1, 2)})
    assert len(counted.points) == 1


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda x, y: 1 / x, {}, "failed at x=0.0, y=0.5: ZeroDivisionError"),
        (lambda x, y: [1, np.nan if x == 1 else 1], {}, r"NaN for 'values'\[1\] at x=1.0, y=0.5"),
        (lambda x, y: sys.exit("STOP"), {}, "failed at x=0.5, y=1.25: SystemExit"),
        (bump, {"cache": True}, "cache must be the path"),
        (lambda x, y: None, {}, "must return a real number"),
        (lambda x, y: np.ones(1 + (x > 0.7)), {}, r"shape \(1,\) before, but shape \(2,\) at x=1"),
        (lambda x, y: {"x": x}, {}, "used twice"),
        (lambda x, y: x, {"scale": {"values": "log"}}, "not positive at x=0.0"),
        (bump, {"scale": {"z": "log"}}, "scale names 'z'"),
        (bump, {"scale": "log"}, "'x' is on a log scale"),
        (lambda x, y: x**2.5, {}, "near zero it needs an absolute tolerance"),
        (bump, {"rtol": 0}, "rtol must be"),
        (bump, {"atol": -1}, "atol must be"),
        (bump, {"max_calls": 10}, "the coarsest grid on 2 axes takes"),
        (bump, {"executor": 4}, "must be a concurrent.futures.Executor"),
    ],
)
def test_what_is_refused(function, options, message):
    with pytest.raises(tx.TableError, match=message):
        tx.tabulate(function, RANGES, **options)


@pytest.mark.parametrize("ranges", [{}, {"x": (1, 1)}, {"x": (0, np.inf)}, {"x": (0, 1, 2)}])
def test_ranges_that_are_refused(ranges):
    with pytest.raises(tx.TableError, match="range"):
        tx.tabulate(lambda x: x, ranges)


@pytest.mark.slow
def test_the_cache_pays_for_nothing_twice(tmp_path):
    counted, path = Counted(bump), tmp_path / "calls"
    first = tx.tabulate(counted, RANGES, rtol=1e-2, cache=path)
    again = tx.tabulate(counted, RANGES, rtol=1e-2, cache=path)
    assert len(counted.points) == first.attrs["calls"] and again.attrs == first.attrs
    finer = tx.tabulate(counted, RANGES, rtol=1e-5, cache=path)
    assert len(set(counted.points)) == len(counted.points) == finer.attrs["calls"]
    assert finer.attrs == tx.tabulate(bump, RANGES, rtol=1e-5).attrs


@pytest.mark.slow
def test_a_run_that_is_killed_keeps_its_calls(tmp_path):
    script = f"""if True:
        import os, numpy as np, tabulax as tx
        left = list(range(60))
        def bump(x, y):
            left.pop() if left else os._exit(9)
            return 2 + np.exp(-x * y) * np.cos(3 * y)
        tx.tabulate(bump, {RANGES}, cache="calls")
    """
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 9
    counted = Counted(bump)
    table = tx.tabulate(counted, RANGES, rtol=1e-4, cache=tmp_path / "calls")
    assert len(counted.points) == table.attrs["calls"] - 60


def scaled(factor):
    return lambda x, y: factor * bump(x, y)


@pytest.mark.slow
def test_a_cache_of_something_else_is_refused_and_kept(tmp_path):
    path, other = tmp_path / "calls", tmp_path / "notes.txt"
    tx.tabulate(scaled(1), RANGES, rtol=1e-2, cache=path)
    other.write_text("a thesis")
    for function, ranges, cache, message in [
        (scaled(1), RANGES | {"x": (0, 2)}, path, "other ranges"),
        (scaled(np.ones(2)), RANGES, path, r"returns shape \(\), not shape \(2,\)"),
        (scaled(2), RANGES, path, "another function, which differs at x="),
        (lambda x, y: bump(x, y) * (1 + (x < 0.3)), RANGES, path, "another function"),
        (bump, RANGES, other, "cannot use .*notes.txt"),
        (bump, RANGES, tmp_path / "no" / "folder", "cannot use"),
    ]:
        with pytest.raises(tx.TableError, match=message):
            tx.tabulate(function, ranges, rtol=1e-2, cache=cache)
    assert other.read_text() == "a thesis"
    with pytest.raises(tx.TableError, match="another function"):
        tx.tabulate(scaled(1.05), RANGES, rtol=1e-5, cache=path)
    kept = tx.tabulate(scaled(1), RANGES, rtol=1e-4, cache=path)
    assert kept.attrs == tx.tabulate(bump, RANGES, rtol=1e-4).attrs


def test_a_cache_sees_the_settings_that_a_function_holds(tmp_path):
    settings = {"bands": [1, 2]}

    def function(x):
        return x ** np.array(settings["bands"])

    tx.tabulate(function, {"x": (1, 2)}, cache=tmp_path / "calls")
    settings["bands"][1] = 3
    with pytest.raises(tx.TableError, match="another function"):
        tx.tabulate(function, {"x": (1, 2)}, cache=tmp_path / "calls")


HOLDERS = {
    "method": "class M:\n def k(self): return {}\n def f(self, x): return self.k() * x\nf = M().f",
    "property": "class M:\n k = property(lambda _: {})\nm = M()\nf = lambda x: m.k * x",
    "class": "class C:\n k = {}\nclass D(C): pass\nf = lambda x: D.k * x",
    "slots": "class C:\n __slots__ = ['k']\nc = C()\nc.k = {}\nf = lambda x: c.k * x",
    "module": "m = types.ModuleType('m')\nexec('k = lambda: {}', vars(m))\nf = lambda x: m.k() * x",
    "choice": "k = [[1], [2]]\nc = [k, k[{} - 1]]\nf = lambda x: c[1][0] * x",
    "tuple": "class M(tuple):\n def k(self): return {}\nm = M()\nf = lambda x: m.k() * x",
    "dict": "import collections as c\nd = c.defaultdict(lambda: {})\nf = lambda x: d[0] * x",
    "ufunc": "g = np.frompyfunc(lambda x: {} * x, 1, 1)\nf = lambda x: g(x)",
    "pandas": "import pandas\nd = pandas.DataFrame(dict(k=[{}]))\nf = lambda x: d.values[0] * x",
    "scipy": "from scipy.interpolate import CubicSpline\nf = CubicSpline([0, 1], [0, {}])",
    "unit": "d = 1 * [u.m, u.km][{} - 1]\nf = lambda x: d.si.value * x",
    "key": "key = jax.random.key({})\nf = lambda x: np.asarray(jax.random.key_data(key))[1] * x",
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_cache_sees_an_edit_wherever_it_is_held(holder, tmp_path):
    def run(factor):
        script = {"__name__": "__main__", "types": types, "u": u, "jax": jax, "np": np}
        exec(HOLDERS[holder].format(factor), script)
        return tx.tabulate(script["f"], {"x": (1, 2)}, cache=tmp_path / "calls").attrs["calls"]

    assert run(1) == run(1)
    with pytest.raises(tx.TableError, match="another function"):
        run(2)


def test_a_cache_sees_an_edit_in_a_module_that_a_call_imports(tmp_path, monkeypatch):
    def function(x):
        import own_physics

        return own_physics.factor * x

    def run(factor):
        sys.modules.pop("own_physics", None)
        (tmp_path / "own_physics.py").write_text(f"factor = {factor}")
        monkeypatch.syspath_prepend(tmp_path)
        return tx.tabulate(function, {"x": (1, 2)}, cache=tmp_path / "calls").attrs["calls"]

    assert run(1) == run(1)
    with pytest.raises(tx.TableError, match="another function"):
        run(20)


@pytest.mark.parametrize("first_rtol", [1e-2, 1e-5])
def test_agreement_at_a_loose_tolerance_does_not_hold_at_a_fine_one(first_rtol, tmp_path):
    def run(factor, rtol):
        return tx.tabulate(
            lambda x: factor * np.exp(3 * x), {"x": (0, 1)}, rtol=rtol, cache=tmp_path / "calls"
        )

    run(1, first_rtol), run(1.005, 1e-2)
    with pytest.raises(tx.TableError, match="another function"):
        run(1.005, 1e-5)
    x = np.linspace(0, 1, 200)
    np.testing.assert_allclose(run(1, 1e-5)(x=x), np.exp(3 * x), rtol=2e-5)


def test_a_function_may_reuse_its_array_in_a_pool():
    out = np.zeros(2)

    def function(x, y):
        out[:] = x + y, x + 1
        return out

    with ThreadPoolExecutor(1) as pool:
        table = tx.tabulate(function, RANGES, executor=pool)
    np.testing.assert_allclose(table(x=0.3, y=0.7), [1, 1.3])


def stops(x, y):
    return os._exit(1) if (x, y) == (1, 0.5) else bump(x, y)


@pytest.mark.slow
def test_a_worker_that_dies_is_reported_with_its_point():
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    with pool, pytest.raises(tx.TableError, match="worker died.* calls are at x=1.0, y=0.5;"):
        tx.tabulate(stops, RANGES, executor=pool)


def test_a_pool_that_breaks_inside_the_function_is_reported_with_its_point():
    def function(x, y):
        raise BrokenExecutor

    with pytest.raises(tx.TableError, match="failed at x=0.5, y=1.25: BrokenExecutor"):
        tx.tabulate(function, RANGES)


def test_a_failure_in_a_pool_keeps_the_other_calls(tmp_path):
    broken = [True]
    counted = Counted(lambda x, y: 1 / 0 if broken and (x, y) == (1, 2) else bump(x, y))
    with ThreadPoolExecutor(2) as pool:
        with pytest.raises(tx.TableError, match="failed at x=1.0, y=2.0"):
            tx.tabulate(counted, RANGES, rtol=1e-2, executor=pool, cache=tmp_path / "calls")
        broken.clear()
        table = tx.tabulate(counted, RANGES, rtol=1e-2, executor=pool, cache=tmp_path / "calls")
    assert len(counted.points) == table.attrs["calls"] + 1


def test_a_process_pool():
    from statistics import NormalDist

    density, ranges = NormalDist().pdf, {"x": (0, 2)}
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        table = tx.tabulate(density, ranges, executor=pool)
    assert table.attrs == tx.tabulate(density, ranges).attrs
    assert table(x=0.7) == pytest.approx(np.exp(-0.245) / np.sqrt(2 * np.pi), rel=1e-3)


@pytest.mark.slow
def test_dask():
    from distributed import Client

    def function(key, priority):  # which are also keywords of Dask's
        return np.exp(key * priority)

    ranges = {"key": (0, 1), "priority": (0, 1)}
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with Client(host="127.0.0.1", protocol="tcp", processes=False, **options) as client:
        table = tx.tabulate(function, ranges, executor=client.get_executor())
    assert true_error(table, function, ranges) < 1e-3


def test_a_long_run_shows_progress(monkeypatch, capsys):
    monkeypatch.setattr("tabulax._base.progress.DELAY", 0)
    tx.tabulate(bump, RANGES, rtol=1e-2)
    assert not capsys.readouterr().err
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    tx.tabulate(bump, RANGES, rtol=1e-2)
    assert "tabulating" in capsys.readouterr().err


def cutoff_power_law(edges, index, cutoff):
    return cutoff ** (1 - index) * np.diff(gammainc(1 - index, edges / cutoff))


@pytest.mark.slow
def test_a_spectral_code(tmp_path):
    edges, ranges = np.geomspace(0.1, 50, 2001), {"index": (0.1, 0.8), "cutoff": (5, 100)}
    model = tx.astro.tabulate_model(cutoff_power_law, edges, ranges, scale={"cutoff": "log"})
    assert model.bounds == ranges and model.attrs["error"] < 1e-3 and model.attrs["calls"] < 600
    tx.save(model, tmp_path / "model.h5")
    observed, point = np.linspace(0.5, 8, 30), {"index": 0.33, "cutoff": 17.0}
    found = tx.load(tmp_path / "model.h5")(observed, point, redshift=0.5, norm=3.0)
    expected = 3 * cutoff_power_law(observed * 1.5, **point) / 1.5
    np.testing.assert_allclose(found, expected, rtol=1e-3)


def test_a_factor_and_a_spectrum_with_empty_bins():
    edges = np.array([1.0, 2, 4])
    factor = tx.astro.tabulate_model(
        lambda edges, tau: np.exp(-tau / edges[1:]), edges, {"tau": (0, 3)}, "multiplicative"
    )
    np.testing.assert_allclose(factor([1, 1.5, 2, 4], [1.0]), np.exp([-0.5, -0.5, -0.25]))
    line = tx.astro.tabulate_model(lambda edges, a: [0, a], edges, {"a": (1, 2)})
    np.testing.assert_allclose(line(edges, [1.3]), [0, 1.3])
    with pytest.raises(tx.TableError, match="one number for each of the 2 bins"):
        tx.astro.tabulate_model(lambda edges, a: edges, edges, {"a": (1, 2)})


def test_the_unit_of_a_spectrum_is_converted_or_refused():
    def model(unit, kind="additive"):
        spectrum = np.ones(2) * u.Unit(unit)
        return tx.astro.tabulate_model(lambda _, a: a * spectrum, [1, 2, 3], {"a": (1, 3)}, kind)

    for unit in ("ph / (m2 s)", "1 / (m2 s)"):
        np.testing.assert_allclose(model(unit)([1, 3], [2.0]), [4e-4])
    np.testing.assert_allclose(model("%", "multiplicative")([1, 3], [2.0]), [0.02])
    for unit, kind in [("ph / (cm2 s keV)", "additive"), ("cm2", "exponential")]:
        with pytest.raises(tx.TableError, match="cannot be converted"):
            model(unit, kind)
