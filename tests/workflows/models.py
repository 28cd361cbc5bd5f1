"""The ways to put a loss in a model. All have the towers "users" and "items"."""

import tensorflow as tf

from tests.workflows import toy
from tests.workflows.toy import keras


def towers():
    return toy.embedding(toy.USER_TABLE, name="users"), toy.embedding(toy.ITEM_TABLE, name="items")


def scoring(names=("scores",)):
    """Outputs the [B, B] scores under each of `names`, for a loss in `compile`."""
    users, items = towers()
    inputs = {name: toy.id_input(name) for name in ("user", "item")}
    scores = toy.scores(users(inputs["user"]), items(inputs["item"]))
    outputs = [keras.layers.Activation("linear", name=name)(scores) for name in names]
    return keras.Model(inputs, outputs if len(names) > 1 else outputs[0])


class AddLoss(keras.Model):
    def __init__(self, *heads):
        super().__init__()
        self.users, self.items = towers()
        self.heads = list(heads)

    def call(self, batch, training=None):
        queries, candidates = self.users(batch["user"]), self.items(batch["item"])
        for head in self.heads:
            self.add_loss(head(queries, candidates, batch.get("weight"), candidate_ids=batch["id"]))
        return queries


class ComputeLoss(keras.Model):
    def __init__(self, head):
        super().__init__()
        self.users, self.items = towers()
        self.head = head

    def call(self, batch):
        return self.users(batch["user"]), self.items(batch["item"])

    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=None):
        return self.head(*y_pred, x.get("weight"), candidate_ids=x["id"], training=training)


class _AsLoss(keras.layers.Layer):
    def call(self, loss):
        self.add_loss(loss)
        return loss


def functional(head):
    users, items = towers()
    inputs = {name: toy.id_input(name) for name in ("user", "item", "id")}
    inputs["weight"] = toy.id_input("weight", "float32")
    embeddings = users(inputs["user"]), items(inputs["item"])
    loss = head(*embeddings, sample_weight=inputs["weight"], candidate_ids=inputs["id"])
    return keras.Model(inputs, _AsLoss(dtype="float32")(loss))


def recommender(*heads, loss_scaling=False):
    """A `tfrs.Model`."""
    import tensorflow_recommenders as tfrs

    class Recommender(tfrs.Model):
        def __init__(self):
            super().__init__()
            self.users, self.items = towers()
            self.heads = list(heads)

        def compute_loss(self, batch, training=False):
            embeddings = self.users(batch["user"]), self.items(batch["item"]), batch.get("weight")
            ids = batch["id"]
            return sum(h(*embeddings, candidate_ids=ids, training=training) for h in self.heads)

    class Scaled(Recommender):
        def train_step(self, batch):
            with tf.GradientTape() as tape:
                loss = self.compute_loss(batch, training=True)
            self.optimizer.minimize(loss, self.trainable_variables, tape=tape)
            return {"loss": loss, **self.get_metrics_result()}

    return Scaled() if loss_scaling else Recommender()


def head_class(kind):
    import tfrs_logq

    return tfrs_logq.tasks.Retrieval if kind == "task" else tfrs_logq.layers.RetrievalLoss


BUILDERS = {
    "add_loss": AddLoss,
    "compute_loss": ComputeLoss,
    "functional": functional,
    "task": recommender,
}
