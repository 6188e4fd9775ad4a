import numpy as np
import pytest
from helpers.specs import make_plan
from helpers.sweeps import run_jobs
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

from stagesweep.trainables.evaluation.predictions import MaskPreview
from stagesweep.trainables.training.mask_sheet import render_mask_sheet
from stagesweep.trainables.training.tensorboard import write_hparams_config


def read_hparams(directory, tag, parse):
    return parse(EventAccumulator(str(directory)).Reload().PluginTagToContent("hparams")[tag])


def test_tensorboard_logger_writes_scalars_and_masks_under_stage_names(lesions, tmp_path):
    plan = make_plan(lesions, tmp_path, ["train.epochs=2"])
    run_jobs(plan, plan.list_training_jobs("seg-first", 0)[:2])
    directories = sorted(plan.store.tensorboard_directory.glob("seg-first/seed-0/*"))
    segmentation_events, binary_events = (
        EventAccumulator(str(directory)).Reload() for directory in directories
    )
    # A directory's name ends in a hyphen and six digits of the stage's key.
    assert [directory.name[:-7] for directory in directories] == ["1-segmentation", "2-binary"]
    iou_events = segmentation_events.Scalars("validation/segmentation.iou")
    assert [event.step for event in iou_events] == [1, 2]
    expected_tags = {
        "live/loss",
        "live/data_wait_percent",
        "training/lr",
        "training/images_per_second",
    }
    assert expected_tags <= set(binary_events.Tags()["scalars"])
    assert segmentation_events.Tags()["images"]


def test_tensorboard_logger_fills_the_declared_columns_and_logs_replayed_tasks(lesions, tmp_path):
    changes = ["stages.multiclass.replay.segmentation=0.5", "train.freeze={levels: 1}"]
    plan = make_plan(lesions, tmp_path, changes, arms={"only": ["segmentation", "multiclass"]})
    run_jobs(plan, plan.list_training_jobs("only", 0))
    write_hparams_config(plan.store, [], plan.task_table)
    root = plan.store.tensorboard_directory
    experiment = read_hparams(root, metadata.EXPERIMENT_TAG, metadata.parse_experiment_plugin_data)
    [directory] = root.glob("only/seed-0/2-*")
    values = read_hparams(
        directory, metadata.SESSION_START_INFO_TAG, metadata.parse_session_start_info_plugin_data
    ).hparams
    assert set(values) == {column.name for column in experiment.hparam_infos}
    assert values["train.replay"].string_value == "segmentation 0.5"
    assert values["train.freeze"].string_value == "levels 1"
    assert values["variant.image_size"].number_value == 32
    tags = EventAccumulator(str(directory)).Reload().Tags()
    best_tags = {tag for tag in tags["scalars"] if tag.startswith("best/")}
    assert {"best/segmentation.iou", "best/multiclass.accuracy"} <= best_tags
    assert best_tags <= {metric.name.tag for metric in experiment.metric_infos}
    assert tags["images"] == ["masks/truth, prediction"]


@pytest.mark.parametrize("class_count", [3, 12])
def test_render_mask_sheet_shows_every_nested_class_in_its_own_colour(class_count):
    sizes = np.random.default_rng(0).permutation(class_count) + 1
    masks = np.broadcast_to(np.arange(16) < sizes[None, :, None, None], (1, class_count, 16, 16))
    preview = MaskPreview(np.zeros((1, 16, 16, 3), np.uint8), masks, masks)
    sheet = render_mask_sheet(preview, includes_images=False)
    assert len(np.unique(sheet[1, 1:-1], axis=0)) == class_count + 1
