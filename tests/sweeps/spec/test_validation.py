import re

import pytest
from helpers.specs import make_plan

from stagesweep.data import InputError


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("train.epochz=3", "train.epochz: unknown key. Did you mean 'epochs'?"),
        ("stages.multiclass.loss_weights.binry=1", "stages.multiclass.loss_weights.binry: unknown"),
        ("stages.multiclas.lr=1", "Did you mean 'multiclass'?"),
        ("stages.x.task=tint", "stages.x.task: must be 'segmentation', 'binary', 'multiclass'"),
        ("train.loss.multiclass=dice", "train.loss: multiclass has no loss"),
        ("train.loss.binry=cross_entropy", "train.loss: 'binry' is not a task. Did you mean"),
        ("arms.x=[segmentaton]", "arms.x: there is no stage 'segmentaton'. Did you mean"),
        ("arms.seg-first.model.backbon=x", "arms.seg-first.model.backbon: unknown key"),
        ("train.lr=fast", "train.lr: must be a valid number, but is 'fast'"),
        ("train.lr=.nan", "train.lr: must be a finite number"),
        ("train.epochs=true", "train.epochs: cannot be true"),
        ("train.epochs=0", "train.epochs: must be greater than or equal to 1"),
        ("train.schedule=linear", "train.schedule: must be 'constant', 'exponential' or 'cosine'"),
        ("seeds=[1, 1]", "seeds: a seed is listed twice"),
        ("seeds={min: 9, max: 6}", "seeds: min (9) is larger than max (6)"),
        ("seeds={min: 6}", "seeds.max: this key is required"),
        ("seeds=100000", "seeds: must be less than or equal to 500"),
        ("data.split.train=0.9", "data.split: the shares must add up to 1"),
        ("data.split={train: 0.8, validation: 0.2, test: 0}", "no test set"),
        ("data.positive=[melanom]", "Did you mean 'melanoma'?"),
        ("data.positive=null", "The binary stage needs data.positive"),
        ("train.loss_weights.binary=0", "the binary stage gives its own loss no weight"),
        ("train.select=macro_f1", "select of the segmentation stage"),
        ("train.class_weights={nevi: 2}", "class_weights.nevi"),
        ("compare.metrics=[multiclass.acuracy]", "Did you mean 'multiclass.accuracy'?"),
        ("compare.baseline=seg", "'seg' is no arm"),
        ("compare.split=hamt", "cannot be scored on 'hamt'"),
        ("seeds", "KEY=VALUE"),
    ],
)
def test_spec_validation_names_an_invalid_setting_by_its_path(lesions, change, message):
    with pytest.raises(InputError, match=re.escape(message)):
        make_plan(lesions, changes=[change])
