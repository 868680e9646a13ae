"""Progress on standard error: a live bar on a terminal, and plain lines in a log."""

import time

import jax
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

_LOG_INTERVAL_SECONDS = 30


def describe_devices() -> str:
    hosts = f" in {jax.process_count()} processes" * (jax.process_count() > 1)
    return f"Device: {jax.device_count()} x {jax.local_devices()[0].device_kind}{hosts}"


class ProgressReporter:
    """Reports an epoch's mean loss, throughput and remaining time. Timing restarts with each epoch."""

    def __init__(self, name: str, unit: str, epoch_count: int, quiet: bool) -> None:
        self._name, self._unit, self._epoch_count = name, unit, epoch_count
        self._console = Console(stderr=True, quiet=quiet, markup=False, highlight=False, soft_wrap=True)
        columns = (BarColumn(16), TextColumn("{task.description}", markup=False))
        is_disabled = quiet or not self._console.is_terminal
        self._bar = Progress(*columns, console=self._console, transient=True, disable=is_disabled, refresh_per_second=4)
        self._task_id = self._bar.add_task(name)
        self._last_log_time = time.monotonic()

    def __enter__(self) -> "ProgressReporter":
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def log_message(self, line: str) -> None:
        self._console.print(f"{self._name}: {line}")
        self._last_log_time = time.monotonic()

    def start_epoch(self, epoch: int, first_step: int, end_step: int) -> None:
        self._epoch, self._first_step, self._end_step = epoch, first_step, end_step
        self._completed_steps, self._example_count, self._loss_sum, self._start_time = 0, 0, 0.0, time.monotonic()
        self._first_call: tuple[float, int, int] | None = None
        self._status = f"epoch {epoch + 1}/{self._epoch_count}"

    def record_steps(self, step_count: int, loss: float, example_count: int) -> None:
        self._completed_steps, self._example_count, self._loss_sum = (
            self._completed_steps + step_count,
            self._example_count + example_count,
            self._loss_sum + loss,
        )
        # The first call includes compilation, so later rates are measured from its end.
        baseline = self._first_call or (self._start_time, 0, 0)
        self._first_call = self._first_call or (time.monotonic(), self._completed_steps, self._example_count)
        elapsed_seconds, step = time.monotonic() - baseline[0], self._first_step + self._completed_steps
        self._status = (
            f"epoch {self._epoch + 1}/{self._epoch_count}  loss {self._loss_sum / self._completed_steps:.4f}  "
            f"{(self._example_count - baseline[2]) / elapsed_seconds:,.0f} {self._unit}/s"
        )
        remaining_seconds = round(elapsed_seconds / (self._completed_steps - baseline[1]) * (self._end_step - step))
        line = f"{self._status}  {remaining_seconds // 60}:{remaining_seconds % 60:02} left in epoch"
        self._bar.update(self._task_id, completed=step, total=self._end_step, description=line)
        if self._bar.disable and time.monotonic() - self._last_log_time > _LOG_INTERVAL_SECONDS:
            self.log_message(line)

    def end_epoch(self, score: float | None) -> None:
        self.log_message(self._status + ("" if score is None else f"  validation MRR {score:.4f}"))
