"""The vectorised segment functions against their one-at-a-time definitions."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from vidbench.core.segments import nms, overlapping_pairs, soft_nms, tiou

# Small whole numbers make ties, touching ends and empty segments common.
proposals = st.lists(
    st.tuples(st.integers(0, 20), st.integers(0, 10), st.integers(1, 8), st.integers(0, 1)), max_size=30
)


def unpack(drawn):
    start, length, score, group = np.array(drawn, dtype=int).reshape(-1, 4).T
    return np.stack([start, start + length], axis=1).astype(float), score / 8, group


@given(proposals, proposals)
def test_overlapping_pairs_miss_none_and_repeat_none(first, second):
    (a, _, a_groups), (b, _, b_groups) = unpack(first), unpack(second)
    pairs = list(zip(*overlapping_pairs(a, b, a_groups, b_groups), strict=True))
    same_group = a_groups[:, None] == b_groups
    assert len(set(pairs)) == len(pairs) and all(same_group[pair] for pair in pairs)
    assert set(zip(*np.nonzero(same_group & (tiou(a[:, None], b) > 0)), strict=True)) <= set(pairs)


@given(proposals, st.sampled_from([0, 0.25, 0.5, 0.9]))
def test_nms_is_greedy(drawn, threshold):
    segments, scores, groups = unpack(drawn)
    kept = []
    for i in np.argsort(-scores, kind="stable"):
        if all(groups[i] != groups[j] or tiou(segments[i], segments[j]) <= threshold for j in kept):
            kept.append(i)
    assert nms(segments, scores, threshold, groups).tolist() == kept


@given(proposals)
def test_soft_nms_takes_the_best_and_lowers_the_rest(drawn):
    segments, scores, groups = unpack(drawn)
    scores += np.arange(len(scores)) ** 0.5 * 1e-4  # rounding would decide ties between products
    left, taken = dict(enumerate(scores)), {}
    while left and left[best := max(left, key=left.get)] >= 0.05:
        taken[best] = left.pop(best)
        for i in left:
            left[i] *= np.exp(-(tiou(segments[i], segments[best]) ** 2) / 0.3) if groups[i] == groups[best] else 1
    kept, lowered = soft_nms(segments, scores, 0.3, groups, floor=0.05)
    assert kept.tolist() == list(taken)
    np.testing.assert_allclose(lowered, list(taken.values()))
