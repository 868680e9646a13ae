"""The settings of AU-HMNN and its reductions."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from mention_jax.models.settings import Settings, define_setting

BASE_BATCH_SIZE = 16  # of the memory networks on a CPU


@dataclass(frozen=True)
class MemoryNetworkSettings(Settings):
    PUBLISHED: ClassVar[Mapping[str, Any]] = {
        "loss": "pointwise",
        "learning_rate": 0.01,
        "epochs": 30,
        "memories": "random",
        "negative_users": "author",
        "l2_rows": "all",
        "pin_memories": False,
        "half_life": 0.0,
    }

    dim: int = define_setting(300, "Size of the embeddings.", 1, 2_048)
    hops: int = define_setting(6, "Memory hops.", 1, 32)
    memory_posts: int = define_setting(5, "Posts in a user's memory.", 1, 100)
    post_words: int = define_setting(32, "Words kept of a post or draft.", 1, 256)
    vocabulary: int = define_setting(50_000, "Maximum number of words to learn.", 1)
    loss: str = define_setting("listwise", "Training loss.", choices=("listwise", "pointwise"))
    learn_ws: bool = define_setting(True, "Learn the matrix Ws of Eq. 3. Holding it at the identity trains faster.")
    learning_rate: float = define_setting(0.0, "Learning rate of the optimizer. 0 chooses by dim and batch_size.")
    dropout: float = define_setting(0.2, "Dropout rate.", 0, 0.95)
    l2: float = define_setting(1e-5, "Weight of the L2 penalty.")
    batch_size: int = define_setting(
        0, "Queries in a training step, over all devices. 0 chooses by device and corpus.", 0, 65_536
    )
    list_size: int = define_setting(18, "Candidates that a training query is ranked among.", 2, 1_024)
    epochs: int = define_setting(5, "Maximum number of passes over the training queries.", 1)
    max_steps: int = define_setting(0, "Maximum number of training steps; 0 sets no limit.")
    patience: int = define_setting(2, "Epochs without a better validation MRR before stopping.", 1)
    memories: str = define_setting(
        "without_mentions",
        "The posts of a user's memory: a random sample that prefers posts without mentions, a uniform one, or the "
        "newest.",
        choices=("without_mentions", "random", "newest"),
    )
    pin_memories: bool = define_setting(
        True, "Posts that are newer than training only fill a sampled memory's free slots, and replace none."
    )
    half_life: float = define_setting(
        0.2,
        "Under the live protocol, a query is sampled half as often as one that is this fraction of the training "
        "queries newer. 0 takes each query once in an epoch.",
    )
    negative_users: str = define_setting(
        "mixed",
        "Sample negatives from the users whom the author mentions, or under the live protocol half from all users.",
        choices=("mixed", "author"),
    )
    l2_rows: str = define_setting(
        "touched", "The embedding rows that a step's L2 penalty covers.", choices=("touched", "all")
    )
    retrieved: int = define_setting(27, "Candidates to retrieve and rank when a draft lists none.", 1, 1_024)

    def __post_init__(self) -> None:
        super().__post_init__()
        # Adagrad's first steps move every coordinate by about the rate, so wider vectors need a lower one.
        # For the same reason, a larger batch can take only a slightly higher one.
        scale = (300 / self.dim) ** (1 / 3) * (self.batch_size / BASE_BATCH_SIZE) ** (1 / 16)
        object.__setattr__(self, "learning_rate", self.learning_rate or 0.02 * scale)
