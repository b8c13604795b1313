"""Joins items into groups, by equal keys and by near perceptual hashes."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

NEAR_BITS = 8  # of 64. At 12, a tenth of DUTS-TR's photos would have a neighbour, nearly all unrelated.
_PIECES = ((0, 22), (22, 21), (43, 21))  # shift and width
_MOST_LINKS = 1_000_000  # that wait to be merged

Numbers = NDArray[np.intp]


class Groups:
    """Items, by number, that are joined into groups. `labels` has each item's group."""

    def __init__(self, count: int) -> None:
        self.labels: Numbers = np.arange(count)

    def join_equal(self, keys: Iterable[tuple[int, Hashable]]) -> None:
        """Joins the items that have a key in common."""
        first: dict[Hashable, int] = {}
        links = [(item, other) for item, key in keys if (other := first.setdefault(key, item)) != item]
        self._join([np.array(links, np.intp).reshape(-1, 2).T])

    def join_near(self, some: Sequence[tuple[int, str]], others: Sequence[tuple[int, str]]) -> None:
        """Joins each of some items to those others whose hash differs in at most `NEAR_BITS`."""
        if not (some and others):
            return
        (items, hashes), (their_items, their_hashes) = _arrays(some), _arrays(others)
        # Thousands of pictures may have one hash, so one of them stands for all.
        hashes, first, inverse = np.unique(hashes, return_index=True, return_inverse=True)
        theirs, their_first, their_inverse = np.unique(their_hashes, return_index=True, return_inverse=True)
        found, they_found = np.zeros(len(hashes), bool), np.zeros(len(theirs), bool)
        links, waiting = [], 0
        for ours, near in near_pairs(hashes, theirs):
            found[ours] = they_found[near] = True
            links.append(np.stack([items[first[ours]], their_items[their_first[near]]]))
            if (waiting := waiting + len(ours)) > _MOST_LINKS:
                self._join(links)
                links, waiting = [], 0
        links.append(np.stack([items, items[first[inverse]]])[:, found[inverse]])
        links.append(
            np.stack([their_items, their_items[their_first[their_inverse]]])[:, they_found[their_inverse]]
        )
        self._join(links)

    def _join(self, links: Sequence[Numbers]) -> None:
        one, other = self.labels[np.concatenate(links, axis=1)]
        if (apart := one != other).any():
            from scipy.sparse import coo_array
            from scipy.sparse.csgraph import connected_components

            graph = coo_array((apart[apart], (one[apart], other[apart])), shape=(len(self.labels),) * 2)
            self.labels = connected_components(graph, directed=False)[1][self.labels]


def near_pairs(some: NDArray[np.uint64], others: NDArray[np.uint64]) -> Iterator[tuple[Numbers, Numbers]]:
    """Yields the positions of all pairs of hashes within `NEAR_BITS`, some more than once.

    This is multi-index hashing: such a pair differs in at most a third of that in one of three pieces.
    """
    for shift, width in _PIECES:
        ours, theirs = ((hashes >> shift & 2**width - 1).astype(np.int32) for hashes in (some, others))
        our_order, their_order = np.argsort(ours), np.argsort(theirs)
        ours = ours[our_order]  # so that the table is read in order
        counts = np.bincount(theirs, minlength=2**width)
        ends, occupied = counts.cumsum(), counts > 0
        for flips in range(NEAR_BITS // len(_PIECES) + 1):
            for bits in combinations(range(width), flips):
                probes = ours ^ sum(1 << bit for bit in bits)
                hits = np.flatnonzero(occupied.take(probes))
                asking, end, left = our_order[hits], ends[probes[hits]], counts[probes[hits]]
                while len(asking):
                    candidates = their_order[end - left]
                    near = np.bitwise_count(some[asking] ^ others[candidates]) <= NEAR_BITS
                    yield asking[near], candidates[near]
                    more = left > 1
                    asking, end, left = asking[more], end[more], left[more] - 1


def _arrays(hashed: Sequence[tuple[int, str]]) -> tuple[Numbers, NDArray[np.uint64]]:
    hashes = np.frombuffer(bytes.fromhex("".join(text for _, text in hashed)), ">u8")
    return np.array([item for item, _ in hashed], np.intp), hashes.astype(np.uint64)
