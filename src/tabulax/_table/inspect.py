"""An axis's knots and bounds, as a user sees them."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from tabulax._errors import TableError
from tabulax._host import is_traced, to_device
from tabulax._ragged import Padded, Ragged
from tabulax._ragged.offsets import offsets_of
from tabulax._table import views
from tabulax._table.chain import Chain
from tabulax._table.contents import unpack


def knots(chain: Chain, name: str) -> Any:
    axis = chain.single("list the knots of").link(name)
    if axis.labels is not None:
        return axis.labels
    if chain.is_view and not axis.shared:
        return knots(views.settled(chain), name)
    if chain.room != "tight" and not is_traced(chain.links):
        level = unpack(chain).levels[chain.names.index(name)]
        if level.lengths is None:
            return to_device(level.knots)
        rows = to_device(Ragged(level.knots, offsets_of(level.lengths)))
        return rows.to_padded() if chain.form.layout == "padded" else rows
    if axis.shared:
        return axis.knots
    xp: Any = jnp if is_traced(axis) else np
    lengths = xp.asarray(axis.lengths)
    if chain.form.layout == "padded":
        mask = xp.arange(axis.width, dtype=np.int32)[None, :] < lengths[:, None]
        return Padded(axis.knots.reshape(-1, axis.width), to_device(mask))
    starts = xp.asarray(axis.starts)
    return Ragged(axis.knots, to_device(xp.concatenate([starts, starts[-1:] + lengths[-1:]])))


def bounds(chain: Chain, name: str) -> tuple[Array, Array]:
    axis = chain.link(name)
    if axis.labels is not None:
        raise TableError(f"axis {name!r} holds text, which has no bounds: see knots({name!r})")
    # Spare slots repeat real knots, so they change nothing.
    if is_traced(axis.knots):
        return axis.knots.min(axis=-1), axis.knots.max(axis=-1)
    every = np.asarray(axis.knots)
    return to_device((every.min(axis=-1), every.max(axis=-1)))
