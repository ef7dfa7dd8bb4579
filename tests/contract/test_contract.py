"""What every pure function promises: see docs/design.md."""

import inspect
import re
import subprocess
import sys

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from contract.cases import CASES, EXEMPT, PACKAGES
from contract.manifold_cases import OPERATIONS

EXPORTS = {name: getattr(package, name) for package in PACKAGES for name in package.__all__}
every_case = pytest.mark.parametrize(
    "case", [pytest.param(case, id=name, marks=pytest.mark.slow) for name, case in CASES.items()]
)


def is_floating(array):
    return jnp.issubdtype(array.dtype, jnp.inexact)


def in_precision(arguments, bits):
    kinds = {"f": f"float{bits}", "c": f"complex{2 * bits}", "i": "int32"}
    return jax.tree.map(lambda array: jnp.asarray(array, kinds[array.dtype.kind]), arguments)


def with_gradient(case):
    """The function, also giving the gradient of a sum of its finite outputs."""
    if case.no_gradient:
        return lambda *arguments: (case.function(*arguments), [])

    def total(arguments):
        outputs = case.function(*arguments)
        leaves = [leaf for leaf in jax.tree.leaves(outputs) if is_floating(leaf)]
        finite = [jnp.where(jnp.isfinite(leaf), leaf, 0) for leaf in leaves]
        return sum(jnp.sin(leaf.real + leaf.imag).sum() for leaf in finite), outputs

    def both(*arguments):
        gradient, outputs = jax.grad(total, has_aux=True, allow_int=True)(arguments)
        return outputs, [leaf for leaf in jax.tree.leaves(gradient) if is_floating(leaf)]

    return both


def lowered(traced, platform):
    return traced.lower(lowering_platforms=(platform,)).as_text()


def careless_products(text):
    return [line for line in re.findall(r"stablehlo.dot_general.*", text) if "HIGHEST" not in line]


def test_every_export_has_a_case_or_a_reason():
    covered = {name.split(".")[0] for name in CASES}
    assert covered | set(EXEMPT) == set(EXPORTS)
    # A name means one thing, in whichever package.
    assert all(getattr(each, name) is EXPORTS[name] for each in PACKAGES for name in each.__all__)
    assert not covered & set(EXEMPT)


def test_every_operation_of_a_manifold_has_a_case():
    covered = {name.split("-")[0] for name in CASES}
    for name, export in EXPORTS.items():
        if hasattr(export, "retract") and name not in EXEMPT:
            called = {f"{name}.{each}" for each in OPERATIONS if f"{name}.operations" in covered}
            methods = inspect.getmembers(export, inspect.isfunction)
            wanted = {f"{name}.{method}" for method, _ in methods if method[0] != "_"}
            assert wanted <= covered | called


@pytest.mark.parametrize("name", [name for name in EXPORTS if callable(EXPORTS[name])])
def test_has_an_example(name):
    assert ">>>" in EXPORTS[name].__doc__


@every_case
def test_jit_grad_vmap_and_lowering_for_accelerators(case):
    arguments = in_precision(case.arguments, 32)
    traced = jax.jit(with_gradient(case)).trace(*arguments)
    cuda = lowered(traced, "cuda")
    assert "callback" not in cuda + lowered(traced, "tpu")
    assert not careless_products(cuda)

    outputs, gradient = traced.lower().compile()(*arguments)
    chex.assert_tree_all_finite(gradient)
    assert case.no_gradient or gradient

    stacked = jax.tree.map(lambda array: jnp.stack([array, array]), arguments)
    mapped = jax.jit(jax.vmap(case.function))(*stacked)
    for one, both in zip(jax.tree.leaves(outputs), jax.tree.leaves(mapped), strict=True):
        np.testing.assert_allclose(both[1], one, rtol=2e-3, atol=2e-3)


@every_case
@pytest.mark.parametrize("bits", [32, 64])
def test_keeps_precision(case, bits, x64):
    outputs = jax.eval_shape(with_gradient(case), *in_precision(case.arguments, bits))
    assert {jnp.finfo(x.dtype).bits for x in jax.tree.leaves(outputs) if is_floating(x)} <= {bits}


def test_the_lowering_checks_can_fail():
    with pytest.raises(NotImplementedError):
        lowered(jax.jit(jax.scipy.linalg.sqrtm).trace(jnp.eye(2)), "tpu")
    assert careless_products(lowered(jax.jit(jnp.matmul).trace(jnp.eye(2), jnp.eye(2)), "cuda"))


def test_importing_has_no_effects():
    program = f"""
import sys, jax
before = dict(jax.config.values)
import mm_jax, mm_jax.io, {", ".join(package.__name__ for package in PACKAGES)}
assert not {{"ott", "flax", "dm_control", "hydra", "matplotlib"}} & set(sys.modules)
assert before.items() <= jax.config.values.items()
jax.config.update("jax_num_cpu_devices", 3)  # refused once an array has been made
"""
    subprocess.run([sys.executable, "-c", program], check=True)
