import math
from collections import Counter, defaultdict
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from trainer.data.mixing import Joint, Sequential, Weighted
from trainer.data.order import SampleOrder
from trainer.runtime.distributed import Distributed


def stills(*sizes, weight=1):
    shards = [SimpleNamespace(labelled=size, videos=[]) for size in sizes]
    return SimpleNamespace(weight=weight, labelled=sum(sizes), shards=shards)


def videos(*shards):
    part = stills(*(sum(shard.values()) for shard in shards))
    for shard, lengths in zip(part.shards, shards, strict=True):
        shard.videos = [SimpleNamespace(name=name, labelled=length) for name, length in lengths.items()]
    return part


def first(count, *parts, seed=0, window=2):
    order = SampleOrder(parts, Weighted([part.weight for part in parts]), seed=seed, window=window)
    return [order[position] for position in range(count)]


@given(
    st.lists(st.integers(0, 20), min_size=1, max_size=8).filter(any), st.integers(1, 9), st.integers(0, 99)
)
def test_each_pass_visits_every_still_once(sizes, window, seed):
    everything = [(0, shard, sample) for shard, size in enumerate(sizes) for sample in range(size)]
    places = first(2 * len(everything), stills(*sizes), seed=seed, window=window)
    assert sorted(places[: len(everything)]) == sorted(places[len(everything) :]) == everything


def test_passes_differ_and_a_seed_repeats_them():
    places = first(120, stills(7, 50, 3))
    assert places[:60] != places[60:]
    assert places == first(120, stills(7, 50, 3))
    assert places != first(120, stills(7, 50, 3), seed=1)


def test_a_pass_keeps_to_one_window_of_shards_at_a_time_and_shuffles_within_it():
    shards = [place.shard for place in first(120, stills(*[10] * 12), window=3)]
    windows = [shards[start : start + 30] for start in range(0, 120, 30)]
    assert [len(set(window)) for window in windows] == [3] * 4
    assert all(len(set(window[:10])) > 1 for window in windows)
    assert set(windows[0]) != {0, 1, 2}


def test_a_position_does_not_depend_on_those_read_before_it():
    parts = (stills(7, 50, 3), videos({"a": 4, "b": 9}))
    order = SampleOrder(parts, Weighted([1, 1]), seed=0, window=2)
    assert [order[position] for position in range(299, -1, -7)] == first(300, *parts)[::-7]


def test_long_and_short_videos_get_equal_visits_spread_over_their_frames():
    places = first(12, videos({"short": 2, "long": 4}, {"long": 6}))
    visits = Counter(place[1:] for place in places)
    assert (visits.pop((0, 0)), visits.pop((0, 1))) == (3, 3)
    assert list(visits.values()) == [1] * 6
    assert len(set(first(1200, videos({"short": 2, "long": 4}, {"long": 6})))) == 12


@given(
    st.lists(st.dictionaries(st.sampled_from("abcd"), st.integers(0, 9)), max_size=5).filter(
        lambda shards: any(any(shard.values()) for shard in shards)
    ),
    st.integers(1, 4),
    st.integers(0, 99),
)
def test_a_pass_visits_any_videos_equally_and_each_ones_frames_within_one(shards, window, seed):
    frames = defaultdict(list)
    for number, shard in enumerate(shards):
        for sample, video in enumerate(Counter(shard).elements()):
            frames[video].append((0, number, sample))
    each = math.ceil(sum(map(len, frames.values())) / len(frames))
    visits = Counter(first(each * len(frames), videos(*shards), seed=seed, window=window))
    for places in frames.values():
        counts = [visits[place] for place in places]
        assert sum(counts) == each and max(counts) - min(counts) <= 1


def test_the_ratio_holds_in_every_batch_after_the_small_part_wraps_round():
    parts = [place.part for place in first(4000, stills(30), stills(*[250] * 6, weight=3))]
    assert all(parts[start : start + 4].count(0) == 1 for start in range(3997))


@given(st.lists(st.integers(1, 9), min_size=1, max_size=5))
def test_quotas_are_exact_and_each_part_counts_its_visits_without_gaps(weights):
    shares = [Weighted(weights)[position] for position in range(3 * sum(weights))]
    for part, weight in enumerate(weights):
        assert [visit for owner, visit in shares if owner == part] == list(range(3 * weight))


def test_joint_turns_go_on_where_each_part_stopped():
    assert [Joint(parts=2, turn=2)[position] for position in range(7)] == [
        (0, 0), (0, 1), (1, 0), (1, 1), (0, 2), (0, 3), (1, 2)
    ]  # fmt: skip


def test_a_sequential_schedule_keeps_the_weights_within_each_kind():
    parts = [
        SimpleNamespace(kind=kind, weight=n) for kind, n in [("stills", 1), ("videos", 5), ("stills", 2)]
    ]
    places = [Sequential.of(parts, switch=6)[position] for position in range(9)]
    assert sorted(places[:6]) == [(0, 0), (0, 1), (2, 0), (2, 1), (2, 2), (2, 3)]
    assert places[6:] == [(1, 0), (1, 1), (1, 2)]


@given(st.integers(1, 8), st.integers(0, 9))
def test_ranks_read_each_position_of_uneven_shards_once_and_none_runs_dry(ranks, more):
    batch, order = ranks + more, SampleOrder([stills(7, 50, 3)], Weighted([1]), seed=0, window=2)
    shares = [Distributed(rank, ranks).share_of(batch) for rank in range(ranks)]
    assert all(shares)
    read = [order[step * batch + row] for step in range(60) for share in shares for row in share]
    assert len(set(read[:60])) == 60
    assert set(Counter(read).values()) == {batch}
