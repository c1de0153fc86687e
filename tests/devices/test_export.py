"""What can be proved of GPUs and TPUs without one, and functions that are saved and run again."""

import re
import subprocess
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import table_kinds as kinds
from device_cases import CASES, X, with_gradients
from jax import export

import tabulax as tx


def lowered(function, *arguments):
    return export.export(jax.jit(function), platforms=("cuda", "tpu"))(*arguments)


def faults(program):
    """What in a lowered program an accelerator would do slowly, roughly or not at all."""
    text = program.mlir_module()
    products = re.findall(r"stablehlo\.(?:dot|convolution).*", text)
    rough = [line for line in products if line.count("HIGHEST") != 2]
    return rough + re.findall(r"custom_call @\w+|stablehlo\.(?:send|recv)|[<x]f64>", text)


def test_faults_are_seen():
    assert faults(lowered(lambda x: x @ x, X))
    assert not faults(lowered(lambda x: jnp.dot(x, x, precision="highest"), X))
    with pytest.raises((NotImplementedError, ValueError), match="callback"):
        lowered(lambda x: jax.pure_callback(np.sin, jax.typeof(x), x), X)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_lowers_for_accelerators_with_its_gradient(name):
    make, function = CASES[name]
    table = make()
    program = lowered(with_gradients(function), table, X)
    assert not faults(program)
    assert {aval.dtype.name for aval in program.out_avals} == {"float32"}
    assert export.deserialize(program.serialize()).in_tree == jax.tree.structure(((table, X), {}))


def saved(function, *arguments):
    return export.export(jax.jit(function))(*arguments).serialize()


@pytest.mark.parametrize("kind", kinds.KINDS)
def test_every_kind_of_table_serialises(kind):
    table = kinds.KINDS[kind]()
    program = export.deserialize(saved(lambda table: table, table))
    assert program.out_tree == jax.tree.structure(table)


@pytest.mark.slow
def test_runs_in_a_new_process_on_another_table(tmp_path):
    table, rows = tx.from_grid({"x": [0, 1]}, [0, 0], outside=7), tx.Ragged.from_list([[0.0], []])
    (tmp_path / "f").write_bytes(saved(lambda t, r: t(r.sum()), table, rows))
    script = """if True:
        import jax, tabulax as tx
        table = tx.from_grid({"x": [0, 4]}, [1, 9], outside=7)
        f = jax.export.deserialize(bytearray(open("f", "rb").read()))
        print(f.call(table, tx.Ragged.from_list([[], [5.0]])))
    """
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert done.stdout.strip() == b"[1. 7.]", done.stderr.decode()


def test_the_number_of_queries_can_be_left_open():
    knots = np.linspace(0, 1, 12) ** 2
    queries = jax.ShapeDtypeStruct(export.symbolic_shape("n"), X.dtype)
    program = export.deserialize(saved(tx.from_grid({"x": knots}, 3 * knots), queries))
    np.testing.assert_allclose(program.call(X), 3 * X, rtol=1e-6)


def subclass():
    class Scaled(tx.Table):
        factor: jax.Array
        label: object = eqx.field(static=True)

    return Scaled


def test_a_subclass_needs_no_registration_however_often_it_is_defined():
    table = tx.from_grid({"x": [0, 2]}, [1, 5])
    for cls in (subclass(), subclass()):
        mine = cls(table, jnp.float32(3), ("a", 1.5, None))
        program = export.deserialize(saved(lambda t: (t.factor * t(0.5), t), mine))
        value, again = program.call(mine)
        assert (value, type(again), again.label) == (6, cls, ("a", 1.5, None))
    with pytest.raises(ValueError, match="same pytree structure"):
        program.call(cls(table, jnp.float32(3), "other"))


def test_a_static_field_that_is_no_data_is_refused():
    mine = subclass()(kinds.grid(), jnp.float32(3), np.sin)
    with pytest.raises(tx.TableError, match="Scaled.label holds a ufunc"):
        saved(lambda t: t.factor, mine)
