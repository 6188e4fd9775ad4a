"""Records of stages that were never trained, for fake workers and benchmarks. Needs no torch."""

import time
from dataclasses import asdict, replace

import numpy as np
from safetensors.numpy import save_file

from stagesweep.data.common.atomic_io import write_json
from stagesweep.trainables.evaluation.predictions import write_predictions
from stagesweep.trainables.store.records import (
    METRIC_SET_VERSION,
    EpochRecord,
    ScoreRecord,
    StageBackup,
    StageResult,
)


def write_fake_stage(stage, store, validation=None, epoch_count=1, **fields):
    """Mark `stage` as done, with the metrics `validation`. `fields` override its `StageResult`."""
    validation = validation or {}
    files = store.get_stage_files(stage.directory_name)
    files.directory.mkdir(parents=True, exist_ok=True)
    save_file({"weight": np.zeros(1)}, files.weights_path, {"xxh3": "0"})
    epoch = EpochRecord(
        epoch=1,
        lr=1,
        train_loss={"total": 1},
        validation=validation,
        images_per_second=1,
        seconds=1,
        selection=0,
    )
    result = StageResult(
        best_epoch=1,
        epochs=epoch_count,
        validation=validation,
        seconds=1,
        parameters=1,
        macs=1,
        bytes=1,
        device="fake",
        precision="fake",
        threads=1,
        node="fake",
        gpus="fake",
        process=1,
        started=time.time(),
        ended=time.time(),
        versions={},
    )
    history = [epoch] * epoch_count
    files.write_records(StageBackup(stage.hash_inputs, history, replace(result, **fields)))


def write_fake_score(stage, store, split_id, predictions):
    """Store `predictions`, and their metrics, as the score of `stage` on the split."""
    files = store.get_score_files(stage.directory_name, split_id)
    write_predictions(predictions, files.predictions_path)
    metrics = predictions.compute_metrics()
    score = ScoreRecord(len(predictions.images), 0, metrics, metric_set_version=METRIC_SET_VERSION)
    write_json(files.metrics_path, asdict(score), durable=False)
