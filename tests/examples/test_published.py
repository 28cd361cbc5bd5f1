"""The accuracy benchmarks' data and protocol."""

from dataclasses import replace

import numpy as np
import pytest

pytestmark = [pytest.mark.usefixtures("scripts")]


@pytest.mark.parametrize(
    ("suffix", "train", "test"),
    [
        ("txt", "7 5 3\n4 3\n", "4 9 5\n7\n"),
        (
            "tsv",
            *(f"user_procid\titem_procid\n{x}" for x in ("7\t5\n7\t3\n4\t3\n", "4\t9\n4\t5\n")),
        ),
    ],
)
def test_both_files_of_a_split_share_their_numbers(suffix, train, test, tmp_path):
    from splits import read_split

    (folder := tmp_path / "unpacked").mkdir()
    (folder / f"train.{suffix}").write_text(train)
    (folder / f"test.{suffix}").write_text(test)
    split = read_split(tmp_path)
    (first, five), (_, three), (second, _) = split.train
    assert split.train.tolist() == [[first, five], [first, three], [second, three]]
    assert split.test.tolist() == [[second, 2], [second, five]]
    assert (split.num_users, split.num_items) == (2, 3)


def test_a_folder_without_a_split_is_refused(tmp_path):
    from splits import read_split

    with pytest.raises(FileNotFoundError, match="found 0"):
        read_split(tmp_path)


def test_each_draw_holds_out_another_tenth_of_each_users_rows():
    from splits import with_validation

    sizes = np.array([8, 10, 35, 9, 20, 18])
    rows = [[user, item] for user, size in enumerate(sizes) for item in range(size)]
    shuffled = np.random.default_rng(0).permutation(rows)
    train, validation = with_validation(shuffled, draw=0)
    assert len(validation) == 10 and sorted([*train.tolist(), *validation.tolist()]) == rows
    assert np.abs(np.bincount(validation[:, 0], minlength=6) - sizes / 10).max() < 1
    assert with_validation(shuffled, draw=1)[1].tolist() != validation.tolist()


@pytest.mark.filterwarnings("error::UserWarning")
def test_each_preset_follows_its_protocol_and_starts_inside_its_space():
    import published
    from optuna.trial import FixedTrial

    for name, preset in published.PRESETS.items():
        contest = published.contest(preset, published.Split(None, None, 9, 9), budget=1)
        assert contest.refits == (name == "ml1m") and contest.space.width == (64,)
        assert all(axis.start in axis.values for one in contest.baselines for axis in one.axes)
        for named in map(preset.method.named, contest.starts[preset.method]):
            suggested = contest.space.suggest(FixedTrial(named), preset.method)
            assert preset.method.named(suggested) == named


def test_the_table_of_choices_tunes_on_validation_and_reports_the_test():
    import choices

    class StandIn:
        """It ranks item 0 first at a temperature of 0.3, and item 1 at any other."""

        pairs = np.array([[1, 0], [1, 1]])

        def fit(self, method, settings, seed, watch):
            self.lead = 1 if settings.temperature == 0.3 else -1

        def embeddings(self):
            return np.ones((2, 1)), np.array([[self.lead], [0.0]])

    settings = replace(choices.SHARED, negatives="mixed")
    row = choices.cells(StandIn(), choices.LOGQ, settings, np.array([[0, 0]]), np.array([[0, 1]]))
    second_place = f"{1 / np.log2(3):.4f} ± 0.0000"
    assert row[:5] == ["LogQSoftmax", "mixed", "0.3, 0", second_place, "1.00"]
