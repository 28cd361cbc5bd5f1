"""Each layout of `SampledSoftmax`'s arguments, and what the reference makes of it."""

import numpy as np
from numpy.testing import assert_allclose

from tests import frameworks, reference
from tests.frameworks import embedding, to_numpy
from tests.problems import BILATERAL
from tfrs_logq.frequency import ItemFrequency
from tfrs_logq.layers import SampledSoftmax
from tfrs_logq.sampling import MixedNegatives

_random = np.random.default_rng(0)
TABLE = _random.normal(size=(8, 3))
ITEMS, COUNTS = np.arange(1, 8), np.array([9, 7, 5, 4, 3, 1, 1])
HISTORY = np.array([[2, 0], [7, 1], [0, 0], [4, 5]])
# For row 0: a hit, an excluded item and padding.
OWN = np.array([[1, 2, 0, 6], [4, 4, 6, 2], [3, 5, 99, 1], [0, 0, 0, 0]])
# Row 2 is nothing but padding.
PADDED = np.array([[1, 2, 0], [0, 3, 1], [0, 0, 0], [5, 5, 6]])
LAYOUTS = {
    "flat": (np.array([1, 2, 0, 1]), (4, 3), (4,)),
    "heads": (np.array([1, 2, 0, 1]), (4, 2, 3), (4,)),
    "sequence": (PADDED, (4, 3, 3), (4, 3)),
    "several": (PADDED, (4, 3), (4,)),
}
NEGATIVES = {"batch": None, "mixed": 5, "uniform": 5, "all": None}


def frequency(ids=ITEMS):
    return ItemFrequency.from_counts(ids, COUNTS, dtype="float64")


def build(negatives="batch", loss=None, tower=None, **settings):
    settings = {"padding_id": 0, "temperature": 0.8, "seed": 3, "dtype": "float64", **settings}
    return SampledSoftmax(
        tower or embedding(TABLE, dtype="float64"),
        settings.pop("frequency") if "frequency" in settings else frequency(),
        loss,
        negatives=negatives,
        num_uniform=NEGATIVES[negatives],
        **settings,
    )


class Case:
    """A layout's arguments, and the flat rows that they stand for."""

    def __init__(self, layout, negatives, own=None):
        self.own = own
        self.ids, query_shape, weight_shape = LAYOUTS[layout]
        random = np.random.default_rng(1)
        self.queries, self.weights = (
            random.normal(size=query_shape),
            random.uniform(1, 2, weight_shape),
        )
        self.places = np.nonzero(self.ids)
        self.owners, self.is_sequence = self.places[0], layout == "sequence"
        self.row_weights = self.weights[self.places if self.is_sequence else self.owners]
        self.exclude = HISTORY[self.owners]
        self.query_ids = self.owners if layout == "several" else None
        if layout == "several":
            self.exclude = np.hstack([self.exclude, self.ids[self.owners]])
        self.in_batch, items = negatives in ("batch", "mixed"), self.ids[self.places]
        self.drawn, self.q = items, COUNTS[items - 1] / COUNTS.sum()
        if negatives != "batch":
            sampler = MixedNegatives(
                frequency(), NEGATIVES[negatives], 3, mode=negatives, dtype="float64"
            )
            self.drawn, self.q = map(to_numpy, sampler(items))

    def flat(self, queries):
        return queries[self.places if self.is_sequence else self.owners]

    def expected(self, loss, queries=None, table=TABLE):
        own = {}
        if self.own is not None:
            lists = [row[row > 0] for row in self.own[self.owners]]
            own = {"negatives": [table[row] for row in lists], "negative_ids": lists}
        rows = reference.row_losses(
            loss,
            self.flat(self.queries if queries is None else queries),
            table[self.drawn],
            temperature=0.8,
            q=self.q,
            ids=self.drawn,
            remove_hits=True,
            query_ids=self.query_ids,
            exclude=self.exclude,
            in_batch=self.in_batch,
            **own,
            **BILATERAL,
        )
        result = np.zeros(self.ids.shape)
        result[self.places] = self.row_weights * rows
        return result

    def run(self, layer, jit_compile=None):
        """The result and its gradients, with NaN in the queries of padding."""
        queries = self.queries.copy()
        unused = self.ids == 0 if self.is_sequence or self.ids.ndim == 1 else ~self.ids.any(1)
        queries[unused] = np.nan
        given = {"query_embeddings": queries, "item_ids": self.ids, "sample_weight": self.weights}
        given |= {"exclude_ids": HISTORY} | ({} if self.own is None else {"negative_ids": self.own})
        value, gradients = frameworks.value_and_gradients(
            layer,
            {name: frameworks.constant(part) for name, part in given.items()},
            ["query_embeddings"],
            variables={"table": layer.trainable_weights[0]},
            mode={None: "eager", False: "graph", True: "static_xla"}[jit_compile],
        )
        return value, gradients["query_embeddings"], gradients["table"]

    def check(self, loss, results):
        value, by_query, by_table = results
        expected = self.expected(loss)
        assert_allclose(value, expected if value.ndim else expected.sum(), atol=1e-9)
        for name, point, gradient in (
            ("queries", self.queries, by_query),
            ("table", TABLE, by_table),
        ):
            direction = np.random.default_rng(2).normal(size=point.shape)
            slope = reference.slope(
                lambda x, name=name: self.expected(loss, **{name: x}).sum(), point, direction
            )
            assert_allclose(np.sum(gradient * direction), slope, rtol=1e-6, err_msg=name)
