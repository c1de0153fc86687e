"""An axis's knots, as a user sees them."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from tabulax._host import is_traced, to_device
from tabulax._ragged import Padded, Ragged
from tabulax._ragged.offsets import offsets_of
from tabulax._table import regrid
from tabulax._table.chain import Chain
from tabulax._table.cloud import Cloud
from tabulax._table.contents import Level, unpack


def knots(chain: Chain, name: str) -> Any:
    axis = chain.single("list the knots of").link(name)
    if isinstance(axis, Cloud):
        return axis.coordinates(name)[: None if is_traced(axis) else axis.count]
    if axis.labels is not None:
        return axis.labels
    if chain.is_view and not axis.shared:
        return knots(regrid.settled(chain), name)
    if chain.room != "tight" and not is_traced(chain.links):
        level = next(k for k in unpack(chain).levels if isinstance(k, Level) and k.name == name)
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
