import struct

import pytest
from tensorboardX.proto.event_pb2 import Event

import mention_jax as mj
from mention_jax.training.metrics_log import open_metrics_log, read_metrics
from tests.support import TINY_SETTINGS


def read_events(directory):
    """Parse the TFRecord file: each record is a length, its checksum, an event and its checksum."""
    (path,) = directory.glob("events.out.tfevents.*")
    data, entries = path.read_bytes(), []
    while data:
        (length,) = struct.unpack_from("<Q", data)
        event, data = Event.FromString(data[12 : 12 + length]), data[16 + length :]
        entries += [(value.tag, event.step, pytest.approx(value.simple_value)) for value in event.summary.value]
    return entries


def test_training_logs_its_loss_and_validation_mrr(corpus, tmp_path):
    mj.train(corpus, "au-hmnn", tmp_path, quiet=True, **TINY_SETTINGS)
    entries = read_metrics(tmp_path / "logs/au-hmnn")
    assert [entry[:2] for entry in entries] == [("loss", 10), ("validation_mrr", 10)]
    assert read_events(tmp_path / "logs/au-hmnn") == entries


@pytest.mark.parametrize(("completed_steps", "kept"), [(0, []), (1, [("loss", 1, 0.9)])])
def test_a_resumed_run_keeps_only_the_steps_of_its_checkpoint(tmp_path, completed_steps, kept):
    with open_metrics_log(tmp_path, 0) as log_metric:
        log_metric("loss", 1, 0.9)
        log_metric("loss", 2, 0.8)
    with open_metrics_log(tmp_path, completed_steps) as log_metric:
        log_metric("loss", 2, 0.7)
    assert read_events(tmp_path) == read_metrics(tmp_path) == [*kept, ("loss", 2, 0.7)]
