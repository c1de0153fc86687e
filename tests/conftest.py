"""Strict JAX settings, seeded Hypothesis, and the fixtures that most tests share."""

import gc
import itertools
import os
from collections import defaultdict
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import HealthCheck, settings

# Users may run with these on, so the library must never lean on an implicit promotion.
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")

# Tracing is half of the time: spare it a traceback for each operation, and most collections.
jax.config.update("jax_include_full_tracebacks_in_locations", False)
gc.set_threshold(100_000)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")

SHARED = Path(__file__).resolve().parents[2] / "shared"
# What depends most on the versions of other libraries: the formats, and each kernel once.
QUICK = ("test_device.py", "io/test_read_layouts", "io/test_read_text", "io/test_read_fits")
QUICK += ("test_format_versions", "test_builders", "test_xarray.py", "test_labelled_arrays")


def pytest_configure(config):
    """Share compiled programs between workers and the Pythons they start, and between runs."""
    if hasattr(config, "cache"):
        folder = os.environ.get("JAX_COMPILATION_CACHE_DIR") or str(config.cache.mkdir("jax"))
        jax.config.update("jax_compilation_cache_dir", folder)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the slow tier")
    parser.addoption("--every-mode", action="store_true", help="cross every case with every mode")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if any(part in item.nodeid for part in QUICK):
            item.add_marker("quick")
    kept = items
    if not (config.option.every_mode or config.option.markexpr == "device"):
        kept = _with_modes_in_turn(kept)
    if not config.option.slow:
        kept = [item for item in kept if not item.get_closest_marker("slow")]
    if config.option.markexpr != "peers":
        kept = [item for item in kept if not item.get_closest_marker("peers")]
    config.hook.pytest_deselected(items=list(set(items) - set(kept)))
    items[:] = kept


def _with_modes_in_turn(items):
    """A test's cases take the precisions, and eager and jit, in turn: each test still meets all."""
    tests = defaultdict(lambda: defaultdict(list))
    for item in items:
        params = item.callspec.params if hasattr(item, "callspec") else {}
        if not item.get_closest_marker("every_mode"):
            case = [repr(value) for name, value in params.items() if name not in ("dtype", "run")]
            tests[item.path, item.originalname][tuple(case)].append(item)
    dropped = set()
    for cases in tests.values():
        for turn, modes in enumerate(cases.values()):
            if not {"dtype", "run"} & set(modes[0].fixturenames):
                continue
            # The first and the last combination differ in every mode.
            ends = [modes[0], modes[-1]]
            dropped |= set(modes) - set(ends if len(cases) == 1 else [ends[turn % 2]])
    return [item for item in items if item not in dropped]


@pytest.fixture(autouse=True)
def _optimisation(request):
    """Compiling dominates the suite, and LLVM's optimiser is half of that.

    It stays on for tests marked `optimised`: those that turn on rounding, or that run for long.
    """
    wanted = request.node.get_closest_marker("optimised") is not None
    wanted |= request.config.option.markexpr == "device"
    jax.config.update("jax_disable_most_optimizations", not wanted)


_tests_run = itertools.count(1)


@pytest.fixture(autouse=True)
def _room_for_programs():
    """Every compiled kernel is mapped into memory, and Linux allows a process only 65,530 maps."""
    if next(_tests_run) % 400 == 0:
        jax.clear_caches()
        gc.collect()


@pytest.fixture(scope="session")
def shared():
    """The folder of real files and reference answers that lies beside the project."""
    if not (SHARED / "data").is_dir():
        pytest.skip("needs the real files in ../shared")
    return SHARED


@pytest.fixture(params=[np.float32, np.float64], ids=["float32", "float64"])
def dtype(request):
    """float32 or float64."""
    with jax.enable_x64(request.param is np.float64):
        yield request.param


@pytest.fixture(params=["eager", "jit"])
def run(request):
    """Calls a function of arrays and tables, directly or under `jit`."""
    return lambda f, *args: (jax.jit(f) if request.param == "jit" else f)(*args)


@pytest.fixture
def compilations():
    """A list that grows by one each time that XLA compiles."""
    seen = []

    def note(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            seen.append(event)

    jax.monitoring.register_event_duration_secs_listener(note)
    yield seen
    jax.monitoring.unregister_event_duration_listener(note)


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def lenient():
    """JAX's default promotion rules, for other libraries that need them."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


def pytest_terminal_summary(terminalreporter):
    if _forbidden_skips(terminalreporter):
        terminalreporter.write_line("tests skipped although TABULAX_NO_SKIPS is set", red=True)


def pytest_sessionfinish(session):
    gc.freeze()  # a last collection of all the traces would outlast the wait for a worker
    if _forbidden_skips(session.config.pluginmanager.get_plugin("terminalreporter")):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def _forbidden_skips(reporter):
    return os.environ.get("TABULAX_NO_SKIPS") and reporter and reporter.stats.get("skipped")
