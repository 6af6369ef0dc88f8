"""Finds the centres of clusters in a sample of rows, by k-means."""

import numpy as np

from knnscore_kernels.arrays import Array, Integers, product, stack_height

_ROUNDS = 3
_SEEDS_AT_ONCE = 8


def find_centres(rows: Array, count: int) -> Array:
    """Up to `count` centres for [N, D] float32 rows, with each close to the one before."""
    rows = rows[: len(rows) - len(rows) % stack_height(rows.shape[1])]  # Saves each product a copy.
    centres = _seeds(rows, count)
    for _ in range(_ROUNDS):
        homes = nearest_centres(product(rows, centres.T), centres)
        order = np.argsort(homes, kind="stable")
        _, starts, sizes = np.unique(homes[order], return_index=True, return_counts=True)
        centres = np.array([part.mean(axis=0) for part in np.split(rows[order], starts[1:])])
        # A centre of one row is an outlier's.
        centres = centres[sizes >= min(2, sizes.max())]
    return centres[_chain(squared_distances(centres, centres))]


def nearest_centres(products: Array, centres: Array) -> Integers:
    """Each row's nearest centre, from the [N, centres] products of the two."""
    homes: Integers = (products - np.einsum("ij,ij->i", centres, centres) / 2).argmax(axis=1)
    return homes


def squared_distances(queries: Array, points: Array) -> Array:
    """Rough ones, as [Q, N]."""
    scores = product(queries, points.T)
    scores *= -2
    scores += np.einsum("ij,ij->i", queries, queries)[:, None]
    scores += np.einsum("ij,ij->i", points, points)
    return scores


def _seeds(rows: Array, count: int) -> Array:
    """Draws rows, favouring those that are far from all the earlier ones."""
    random = np.random.default_rng(0)
    seeds, squares = rows[:1], np.einsum("ij,ij->i", rows, rows)

    def to_nearest(some: Array) -> Array:
        scores = np.einsum("ij,ij->i", some, some) - 2 * product(rows, some.T)
        least: Array = squares + np.asfortranarray(scores).min(axis=1)
        return least

    gaps = to_nearest(seeds)
    while len(seeds) < count:
        chances = np.maximum(gaps, 0, dtype=np.float64) ** 2 / random.exponential(size=len(rows))
        drawn = rows[np.argsort(-chances, kind="stable")[: min(_SEEDS_AT_ONCE, count - len(seeds))]]
        gaps = np.minimum(gaps, to_nearest(drawn))
        seeds = np.concatenate([seeds, drawn])
    return seeds


def _chain(gaps: Array) -> list[int]:
    """An order that always goes on to the nearest one left. It overwrites the [N, N] gaps."""
    order = [0]
    while len(order) < len(gaps):
        gaps[:, order[-1]] = np.inf
        order.append(int(gaps[order[-1]].argmin()))
    return order
