"""A model's independent blocks: states and components that can be filtered on their own."""

from typing import Any, NamedTuple

import numpy as np

from kalmite._model import Model
from kalmite._types import Mask

type Indices = np.ndarray[Any, np.dtype[np.intp]]


class Block(NamedTuple):
    """Ascending indices into x and z. There is at least one state, but maybe no component."""

    states: Indices
    components: Indices


def find_blocks(model: Model, *, any_dt: bool = False, start: bool = True) -> list[Block]:
    """The smallest blocks that F, H, Q, R and P0 leave independent, by their first state.

    Every state and component is in one block: a component of nothing but noise joins the first.
    With `any_dt` they hold for every time step. Without `start`, P0 is ignored.
    """
    m, n = model.H.shape
    links = np.zeros((n + m, n + m), bool)
    squares = [model.F, model.Q]
    if start and model.P0 is not None:
        squares.append(model.P0)
    if any_dt and model._timing is not None:
        squares += [model._timing.A, model._timing.W]
    for square in squares:
        links[:n, :n] |= square != 0
    links[n:, :n], links[n:, n:] = model.H != 0, model.R != 0
    labels = lowest_linked(links | links.T)
    labels[labels >= n] = 0
    return [
        Block((labels[:n] == first).nonzero()[0], (labels[n:] == first).nonzero()[0])
        for first in sorted(set(labels.tolist()))
    ]


def block_model(model: Model, block: Block) -> Model:
    """The model of one block, which takes the whole of u, and ``dt`` if the block holds for any.

    A model needs a sensor, so a block with no components gets one that sees nothing: H = 0, R = 1.
    """
    states, components = block
    if (len(components), len(states)) == model.H.shape:
        return model
    square, timing = np.ix_(states, states), model._timing
    H, R = model.H[np.ix_(components, states)], model.R[np.ix_(components, components)]
    if not len(components):
        H, R = np.zeros((1, len(states))), np.ones((1, 1))
    x0 = model.x0[states] if model._has_x0 else None
    P0 = None if model.P0 is None else model.P0[square]
    if timing is not None and all(
        np.count_nonzero(rows[states]) == np.count_nonzero(rows[square])
        for rows in (timing.A, timing.W)
    ):
        B = None if timing.B is None else timing.B[states]
        timing = timing._replace(A=timing.A[square], W=timing.W[square], B=B)
        return Model._timed(timing, H, R, x0, P0)
    B = None if model.B is None else model.B[states]
    return Model(model.F[square], H, model.Q[square], R, B, x0, P0)


def lowest_linked(links: Mask) -> Indices:
    """For each node of an undirected graph, the lowest node that it is connected to."""
    size = len(links)
    # Each node's neighbours as the bits of one integer, so that a search takes a step a node.
    rows = [int.from_bytes(row, "little") for row in np.packbits(links, 1, "little")]
    labels, unseen = [0] * size, (1 << size) - 1
    for first in range(size):
        pending = unseen & 1 << first
        while pending:
            node = pending.bit_length() - 1
            labels[node] = first
            unseen ^= 1 << node
            pending = (pending | rows[node]) & unseen
    return np.array(labels, np.intp)
