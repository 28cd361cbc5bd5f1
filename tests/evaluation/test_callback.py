import numpy as np
import pytest

from tests import frameworks
from tfrs_logq._frameworks import xp
from tfrs_logq._keras.platform import keras
from tfrs_logq.evaluation import EvaluateRanking

pytestmark = pytest.mark.both_keras

callbacks = keras.callbacks
MONITOR = "val_mrr@20"
RANK_BY_EPOCH = [4, 2, 1, 3, 5, 1]


class EpochCounter(keras.Model):
    """Its one weight is the number of steps taken, so a checkpoint shows its epoch."""

    def __init__(self):
        super().__init__()
        self.steps = self.add_weight(name="steps", shape=(), initializer="zeros")

    def call(self, inputs):
        return inputs

    def train_step(self, *state_and_data):
        logs = {"loss": xp.asarray(0.0)}
        if frameworks.NAME == "jax":
            (weights, *rest), _ = state_and_data
            return logs, ([weights[0] + 1], *rest)
        self.steps.assign_add(1.0)
        return logs

    def embeddings(self):
        rank = RANK_BY_EPOCH[int(self.steps.numpy()) - 1]
        return [[1.0]], [[0.5 - rank], [-1.0], [-2.0], [-3.0], [-4.0]]


@pytest.fixture
def model():
    model = EpochCounter()
    model(np.zeros((1, 1), np.float32))
    model.compile(optimizer="sgd", run_eagerly=True)
    return model


@pytest.fixture
def ranking(model):
    return EvaluateRanking(model.embeddings, [[0, 0]])


@pytest.fixture
def keras_converts_variables(model):
    """Keras 3.16 calls `np.array(copy=None)`, which NumPy 1 rejects, in its own callbacks."""
    try:
        np.array(model.steps)
    except ValueError as error:
        pytest.skip(f"This Keras cannot convert its variables with this NumPy: {error}")


def fit(model, *listed, epochs=6, verbose=0):
    return model.fit(np.zeros((1, 1)), epochs=epochs, callbacks=list(listed), verbose=verbose)


def test_history_and_progress_bar(model, ranking, capsys):
    other = EvaluateRanking(model.embeddings, [[0, 0]], exclude=[[0, 1]], ks=[1, 2], prefix="test_")
    history = fit(model, ranking, other, verbose=2).history
    assert history[MONITOR] == pytest.approx([1 / rank for rank in RANK_BY_EPOCH])
    assert history["test_recall@1"] == [0, 1, 1, 0, 0, 1]
    assert history["test_recall@2"] == [0, 1, 1, 1, 0, 1]
    assert f"{MONITOR}: 0.2500" in capsys.readouterr().out


def test_metrics_grades_and_eligible(model):
    options = {"metrics": ["ndcg", "map"], "grades": [1, 3], "eligible": [0, 2, 3]}
    callback = EvaluateRanking(model.embeddings, [[0, 0], [0, 2]], ks=[1], **options)
    history = fit(model, callback, epochs=2).history
    assert history == {"loss": [0, 0], "val_ndcg@1": [1, 1 / 3], "val_map@1": [1, 1]}
    with pytest.raises(ValueError, match='needs `mode="max"`'):
        fit(model, callback, callbacks.EarlyStopping("val_map@1"))


def test_bias_and_one_warning_for_all_epochs(model):
    callback = EvaluateRanking(model.embeddings, [[0, 0], [0, 4]], [[0, 4]], bias=[1, 0, 0, 0, 0])
    with pytest.warns(UserWarning, match="1 of the 2 pairs") as caught:
        assert fit(model, callback, epochs=2).history[MONITOR] == [1 / 3, 1]
    assert sum("pairs" in str(warning.message) for warning in caught) == 1


@pytest.mark.parametrize("name", ["metrics", "grades", "eligible"])
def test_options_are_checked_before_training(model, name):
    with pytest.raises(ValueError, match=f"`{name}` must"):
        EvaluateRanking(model.embeddings, [[0, 0]], **{name: []})


def test_early_stopping(model, ranking):
    stop = callbacks.EarlyStopping(MONITOR, mode="max", patience=2, restore_best_weights=True)
    assert len(fit(model, ranking, stop).epoch) == 5
    assert model.steps.numpy() == 3


@pytest.mark.usefixtures("keras_converts_variables")
def test_model_checkpoint(model, ranking, tmp_path):
    path = str(tmp_path / "{val_mrr@20:.2f}.weights.h5")
    save = callbacks.ModelCheckpoint(
        path, MONITOR, mode="max", save_best_only=True, save_weights_only=True
    )
    fit(model, ranking, save)
    assert sorted(file.name[:4] for file in tmp_path.iterdir()) == ["0.25", "0.50", "1.00"]
    model.load_weights(str(tmp_path / "1.00.weights.h5"))
    assert model.steps.numpy() == 3


@pytest.mark.usefixtures("keras_converts_variables")
def test_reduce_learning_rate(model, ranking):
    before = float(model.optimizer.learning_rate.numpy())
    fit(model, ranking, callbacks.ReduceLROnPlateau(MONITOR, mode="max", patience=2), epochs=5)
    assert model.optimizer.learning_rate.numpy() == pytest.approx(before / 10)


@pytest.mark.usefixtures("keras_converts_variables")
@pytest.mark.backends("tensorflow")
def test_tensorboard(model, ranking, tmp_path):
    import tensorflow as tf

    fit(model, ranking, callbacks.TensorBoard(str(tmp_path), write_graph=False), epochs=3)
    records = tf.data.TFRecordDataset([str(file) for file in (tmp_path / "validation").iterdir()])
    events = [tf.compat.v1.Event.FromString(record.numpy()) for record in records]
    written = {
        event.step: float(tf.make_ndarray(value.tensor))
        for event in events
        for value in event.summary.value
        if value.tag == "epoch_mrr@20"
    }
    assert written == {0: 1 / 4, 1: 1 / 2, 2: 1}


@pytest.mark.parametrize(
    "monitor",
    [
        lambda path, mode: callbacks.EarlyStopping(MONITOR, mode=mode),
        lambda path, mode: callbacks.ReduceLROnPlateau(MONITOR, mode=mode),
        lambda path, mode: callbacks.ModelCheckpoint(path, MONITOR, save_best_only=True, mode=mode),
    ],
)
def test_wrong_direction_or_order_raises_before_training(model, ranking, monitor, tmp_path):
    path = str(tmp_path / "model.keras")
    for mode in ("auto", "min"):
        with pytest.raises(ValueError, match='needs `mode="max"`'):
            fit(model, ranking, monitor(path, mode))
    with pytest.raises(ValueError, match="List EvaluateRanking before"):
        fit(model, monitor(path, "max"), ranking)
    assert model.steps.numpy() == 0


def test_monitors_of_other_metrics_are_left_alone(model, ranking):
    history = fit(model, callbacks.EarlyStopping("loss", patience=1), ranking).history
    assert history[MONITOR] == [1 / 4, 1 / 2]


def test_logger_listed_first_warns(model, ranking, tmp_path):
    with pytest.warns(UserWarning, match="CSVLogger will miss the ranking metrics"):
        fit(model, callbacks.CSVLogger(str(tmp_path / "log.csv")), ranking, epochs=1)


def test_clashing_names_raise(model, ranking):
    with pytest.raises(ValueError, match=r"`prefix`.*already logs 'val_recall@20'"):
        fit(model, ranking, EvaluateRanking(model.embeddings, [[0, 1]]))


def test_bad_input(model):
    with pytest.raises(TypeError, match=r"`embeddings` must be a function.*got tuple"):
        EvaluateRanking(model.embeddings(), [[0, 0]])
    with pytest.raises(TypeError, match=r"`prefix`.*NoneType"):
        EvaluateRanking(model.embeddings, [[0, 0]], prefix=None)
    with pytest.raises(ValueError, match=r"`relevant`.*shape \(2,\)"):
        EvaluateRanking(model.embeddings, [0, 0])
    with pytest.raises(ValueError, match=r"`ks`.*got 20"):
        EvaluateRanking(model.embeddings, [[0, 0]], ks=20)
    with pytest.raises(TypeError, match=r"`embeddings` must return.*returned ndarray"):
        fit(model, EvaluateRanking(lambda: np.ones((2, 2)), [[0, 0]]))
