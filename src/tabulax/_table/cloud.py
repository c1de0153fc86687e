"""Scattered points as the first link of a chain."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tabulax._errors import TableError, listing
from tabulax._host import float_dtype
from tabulax._kernels import simplex
from tabulax._kernels.smooth import weighted_sum
from tabulax._kernels.stencil import Rule, Stencil
from tabulax._table.axis import STATIC


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Cloud:
    """Several axes at once: a query's neighbours are the corners of the simplex that holds it."""

    names: tuple[str, ...] = field(metadata=STATIC)
    rule: Rule = field(metadata=STATIC)  # only its `outside` counts
    mesh: simplex.Mesh

    shared = True
    complete = False
    labels = None

    @property
    def name(self) -> str:
        """The key of the prepared query."""
        return self.names[0]

    @property
    def count(self) -> int:
        """The number of points, without any padding."""
        return int(np.asarray(self.mesh.simplices).max()) + 1

    @property
    def own_sizes(self) -> tuple[int, int, int]:
        """The numbers of points, simplices and corners, without the repeats that pad them."""
        simplices, corners = map(simplex.unpadded, (self.mesh.simplices, self.mesh.corners))
        return self.count, len(simplices), len(corners)

    def rule_of(self, name: str) -> Rule:
        return replace(
            self.rule, scale="log" if self.mesh.log[self.names.index(name)] else "linear"
        )

    def with_rules(self, rules: Mapping[str, Rule]) -> Self:
        if any(rules[name].scale != self.rule_of(name).scale for name in self.names):
            raise TableError("scales decide a triangulation: give them to from_points")
        return replace(self, rule=cloud_rule({name: rules[name] for name in self.names}))

    def renamed(self, names: Mapping[str, str]) -> Self:
        return replace(self, names=tuple(names[name] for name in self.names))

    def coordinates(self, name: str) -> Any:
        with jax.ensure_compile_time_eval():
            return self.mesh.points[..., self.names.index(name)]

    def sized(self, points: int, simplices: int, corners: int) -> Self:
        sizes = points, simplices, corners
        if sizes == self.mesh.sizes:
            return self
        with jax.ensure_compile_time_eval():
            return replace(self, mesh=simplex.pad(self.mesh, *sizes))

    def prepare(self, queries: Sequence[Array]) -> tuple[Array, ...]:
        """Search for all the queries together, which lets them walk in chunks."""
        shape = jnp.broadcast_shapes(*(query.shape for query in queries))
        x = jnp.stack([jnp.broadcast_to(query, shape).ravel() for query in queries], axis=1)
        outside = self.rule.outside if isinstance(self.rule.outside, str) else "nan"
        vertices, weights, inside = simplex.locate(self.mesh, x, outside)
        known = jnp.isfinite(x) if outside == "extrapolate" else ~jnp.isnan(x)
        if outside == "extrapolate":
            known &= (x > 0) | ~jnp.array([self.mesh.log])
        known = known.all(axis=1)
        answered = inside if outside == "nan" else known
        parts = vertices, weights.astype(float_dtype()), answered, known & ~answered
        return tuple(part.reshape(shape + part.shape[1:]) for part in parts)

    def locate(self, parent: Any, prepared: Any, wide: bool) -> Stencil:
        vertices, weights, answered, outside = prepared
        return Stencil(list(jnp.unstack(vertices)), answered, outside, weights)

    def child(self, parent: Any, position: Array) -> tuple[Array, None]:
        return position, None

    def combine(self, stencil: Stencil, values: Sequence[Array], sloped: bool) -> Array:
        block = jnp.stack(values)
        heaviest = jax.lax.stop_gradient(block)[jnp.argmax(stencil.t)]
        return weighted_sum(stencil.t, block, values, lambda _: heaviest)

    def has_say(self, stencil: Stencil) -> list[Array]:
        return list(jnp.unstack(stencil.t != 0))


def cloud_rule(rules: Mapping[str, Rule]) -> Rule:
    """The one rule that the axes of scattered points must agree on."""
    if any(rule.method != "linear" for rule in rules.values()):
        raise TableError(f"the scattered axes {listing(rules)} can only have method 'linear'")
    outsides = {rule.outside for rule in rules.values()}
    if len(outsides) > 1:
        raise TableError(
            f"the scattered axes {listing(rules)} have one hull: give them one `outside`"
        )
    return Rule(outside=outsides.pop())
