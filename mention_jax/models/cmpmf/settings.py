"""The settings of CMPMF and its variants."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from mention_jax.models.settings import TopicSettings, define_setting


@dataclass(frozen=True)
class CmpmfSettings(TopicSettings):
    PUBLISHED: ClassVar[Mapping[str, Any]] = {
        "context": "multiply",
        "negatives": 0,
        "optimizer": "sgd",
        "learning_rate": 1.0,
        "user_topics": "document",
        "affinity": "all",
        "topic_steps": 1_000,
    }

    alpha: float = define_setting(0.6, "Weight of topic relevance against mention affinity.", 0, 1)
    beta: float = define_setting(0.01, "Weight of the similarity of users.")
    gamma: float = define_setting(0.01, "Weight of the similarity of messages.")
    l2: float = define_setting(0.01, "Weight of the L2 penalty.")
    factors: int = define_setting(100, "Latent factors.", 1, 2_048)
    iterations: int = define_setting(100, "Passes over the training cells.", 1)
    user_clusters: int = define_setting(40, "K-means clusters of users.", 1)
    message_clusters: int = define_setting(80, "K-means clusters of messages.", 1)
    context: str = define_setting("add", "How relevance and affinity meet the factors.", choices=("add", "multiply"))
    negatives: int = define_setting(4, "Users sampled as not mentioned, for each mention.", 0, 100)
    learning_rate: float = define_setting(0.05, "Learning rate of the optimizer.", 1e-9)
    max_steps: int = define_setting(0, "Maximum number of training steps; 0 sets no limit.")
    optimizer: str = define_setting(
        "adam",
        "Full-batch Adam, or minibatch SGD with its learning rate capped for stability.",
        choices=("adam", "sgd"),
    )
    user_topics: str = define_setting(
        "mean",
        "A user's topics: the mean of their posts' topics, or those of one document that joins their posts.",
        choices=("mean", "document"),
    )
    affinity: str = define_setting(
        "others",
        "The author's queries that a training message's affinity counts: the others, or also the message itself.",
        choices=("others", "all"),
    )

    @property
    def joins_posts(self) -> bool:
        return self.user_topics == "document"
