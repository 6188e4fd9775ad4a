"""Train one stage in this process, and compare its weights."""

import torch
from safetensors.torch import load_file

from stagesweep.trainables.model_builder import store_pretrained_weights
from stagesweep.trainables.training.trainer import Trainer


def create_trainer(plan, arm="only", stage_index=0, seed=0):
    job = plan.list_training_jobs(arm, seed)[stage_index]
    store_pretrained_weights(job.stage, plan.store)
    return Trainer(job, plan.splits, plan.store)


def finish_training(trainer):
    while not trainer.is_done:
        trainer.run_epoch()
    trainer.close()
    return trainer


def load_best_weights(plan, stage):
    return load_file(plan.store.get_stage_files(stage.directory_name).weights_path)


def copy_weights(module):
    return {name: value.cpu().clone() for name, value in module.state_dict().items()}


def are_weights_equal(first, second):
    return all(torch.equal(value, second[name]) for name, value in first.items())
