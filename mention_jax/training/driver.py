"""The training loop: epochs, early stopping, checkpoints and resumption."""

import math
import time
from dataclasses import asdict, dataclass
from typing import NoReturn

import jax
import numpy as np

from mention_jax.errors import MentionError
from mention_jax.ops.devices import replicate_tree
from mention_jax.training.checkpoints import restore_checkpoint, save_checkpoint
from mention_jax.training.hosts import broadcast_from_primary
from mention_jax.training.metrics_log import MetricLogger, open_metrics_log
from mention_jax.training.progress import ProgressReporter
from mention_jax.training.step import StepRunner, TrainState
from mention_jax.training.task import Params, RunOptions, Task


@dataclass
class Position:
    epoch: int = 0
    step: int = 0  # within the epoch
    total_steps: int = 0
    best_score: float = -1.0
    stale_epochs: int = 0


def run_task(task: Task, run: RunOptions) -> Params:
    """Train, resuming from a checkpoint if `run` has one, and return the params with the best validation score."""
    with ProgressReporter(task.name, task.unit, task.epochs, run.quiet) as reporter:
        trainer = _Trainer(task, run, reporter)
        log_directory = run.log_directory and run.log_directory / task.name  # a fit may have several tasks
        with open_metrics_log(log_directory, trainer.position.total_steps) as log_metric:
            return trainer.run_epochs(log_metric)


class _Trainer:
    def __init__(self, task: Task, run: RunOptions, reporter: ProgressReporter) -> None:
        self.task, self.options, self.reporter = task, run, reporter
        self.runner, self.position = StepRunner(task), Position()
        state, self.best_params = TrainState.from_task(task), task.params
        self.checkpoint_path, self.last_save_time = (
            run.checkpoints and run.checkpoints / f"{task.name}.npz",
            time.monotonic(),
        )
        if restored := self.checkpoint_path and restore_checkpoint(self.checkpoint_path, (state, self.best_params)):
            (state, self.best_params), self.position = restored[0], Position(**restored[1])
            reporter.log_message(f"resuming at epoch {self.position.epoch + 1}, step {self.position.step}")
        state, self.best_params, position = broadcast_from_primary((state, self.best_params, asdict(self.position)))
        self.position = Position(**{name: np.asarray(value).item() for name, value in position.items()})
        self.state = replicate_tree(state)

    def run_epochs(self, log_metric: MetricLogger) -> Params:
        task, position = self.task, self.position
        while position.epoch < task.epochs and position.stale_epochs < task.patience and self.count_remaining_steps():
            self.train_epoch(log_metric)
            params = jax.tree.map(np.array, self.state.params)  # a copy, since the next step donates the state
            if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(params)):
                self.raise_divergence_error("the weights are")
            score = float(broadcast_from_primary(task.validate(params))) if task.validate else None
            self.reporter.end_epoch(score)
            if score is not None:
                log_metric("validation_mrr", position.total_steps, score)
            if score is None or score > position.best_score - task.score_tolerance:
                self.best_params, position.stale_epochs = params, 0
                position.best_score = max(score or 0.0, position.best_score)
            else:
                position.stale_epochs += 1
            position.epoch, position.step = position.epoch + 1, 0
            self.save_checkpoint()
        return self.best_params

    def count_remaining_steps(self) -> float:
        return self.task.max_steps - self.position.total_steps if self.task.max_steps else math.inf

    def train_epoch(self, log_metric: MetricLogger) -> None:
        position = self.position
        epoch = self.task.build_epoch(position.epoch)
        end_step = int(min(epoch.steps, position.step + self.count_remaining_steps()))
        self.reporter.start_epoch(position.epoch, position.step, end_step)

        for call in self.runner.prefetch_calls(epoch, position.step, end_step):
            self.state, loss = self.runner(self.state, call)
            position.step, position.total_steps = (
                position.step + call.step_count,
                position.total_steps + call.step_count,
            )
            if not math.isfinite(loss):
                self.raise_divergence_error("the loss is")
            self.reporter.record_steps(call.step_count, float(loss), call.examples)
            log_metric("loss", position.total_steps, float(loss) / call.step_count)
            if position.step < end_step and time.monotonic() - self.last_save_time > self.options.checkpoint_seconds:
                self.save_checkpoint()

    def save_checkpoint(self) -> None:
        if self.checkpoint_path:
            save_checkpoint(self.checkpoint_path, (self.state, self.best_params), asdict(self.position))
            self.last_save_time = time.monotonic()

    def raise_divergence_error(self, subject: str) -> NoReturn:
        raise MentionError(
            f"{self.task.name} diverged: {subject} not finite by step {self.position.total_steps}; "
            "try a lower learning_rate"
        )
