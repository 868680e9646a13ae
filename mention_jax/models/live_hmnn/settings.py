"""The settings of `live-hmnn`."""

from dataclasses import dataclass

from mention_jax.models.settings import Settings, define_setting


@dataclass(frozen=True)
class LiveSettings(Settings):
    dim: int = define_setting(96, "Size of the embeddings.", 1, 2_048)
    hops: int = define_setting(2, "Memory hops.", 0, 32)
    without: str = define_setting(
        "nothing",
        "Inputs to withhold, for an ablation.",
        choices=("nothing", "memories", "words", "time", "ties", "circles"),
    )
    pretrained: bool = define_setting(True, "Start from the pretrained weights, if dim and hops are the defaults.")
    learning_rate: float = define_setting(0.004, "Learning rate of the optimizer.", 1e-9)
    l2: float = define_setting(0.3, "Weight of the L2 penalty.")
    batch_size: int = define_setting(64, "Queries in a training step, over all devices.", 1, 65_536)
    epochs: int = define_setting(3, "Maximum number of passes over the training queries.", 1)
    max_steps: int = define_setting(0, "Maximum number of training steps; 0 sets no limit.")
