"""Random ranking problems, full of ties, and tiles small enough to split them unevenly."""

from unittest import mock

import numpy as np
from hypothesis import strategies as st

from tfrs_logq._search import exact


@st.composite
def problems(draw):
    """Small integers make the scores exact, so the reference sees the same ties."""
    random = np.random.default_rng(draw(st.integers(0, 2**16)))
    num_queries, num_candidates = draw(st.integers(1, 9)), draw(st.integers(1, 45))
    width, spread = draw(st.integers(1, 3)), draw(st.sampled_from([0, 1, 2, 20]))
    dtype = draw(st.sampled_from([np.float32, np.float64]))
    queries, candidates = (
        random.integers(-spread, spread + 1, (rows, width)).astype(dtype)
        for rows in (num_queries, num_candidates)
    )
    for value in draw(st.lists(st.sampled_from([np.nan, np.inf, -np.inf]), max_size=2)):
        broken = candidates if draw(st.booleans()) else queries
        broken.flat[random.integers(broken.size)] = value
    relevant, exclude = (
        random.integers(0, [num_queries, num_candidates], (draw(st.integers(least, 60)), 2))
        for least in (1, 0)
    )
    return queries, candidates, relevant, exclude


def with_ineligible_excluded(problem, eligible):
    """The same problem, with a pair in `exclude` for every query and candidate not eligible."""
    queries, candidates, relevant, exclude = problem
    barred = np.argwhere(np.tile(~eligible, (len(queries), 1)))
    return queries, candidates, relevant, np.concatenate([exclude, barred])


def some_eligible(seed, num_candidates):
    random = np.random.default_rng(seed)
    eligible = random.random(num_candidates) < random.choice([0.2, 0.8, 1])
    eligible[random.integers(num_candidates)] = True
    return eligible


def tiling(few_queries=0, scores_at_once=1000):
    return mock.patch.multiple(exact, FEW_QUERIES=few_queries, _SCORES_AT_ONCE=scores_at_once)


tilings = st.builds(
    tiling, few_queries=st.sampled_from([0, 0, 16]), scores_at_once=st.sampled_from([1, 90, 1000])
)
