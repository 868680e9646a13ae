"""The settings of PMPR."""

from dataclasses import dataclass

from mention_jax.models.settings import TopicSettings, define_setting


@dataclass(frozen=True)
class FactorGraphSettings(TopicSettings):
    learning_rate: float = define_setting(0.05, "Learning rate of the optimizer.", 1e-9)
    epochs: int = define_setting(5, "Maximum number of passes over the training queries.", 1)
    max_steps: int = define_setting(0, "Maximum number of training steps; 0 sets no limit.")
