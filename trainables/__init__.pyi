from .model_config import ModelConfig as ModelConfig
from .plugins.metric_functions import define_metric as define_metric
from .plugins.model_parts import Backbone as Backbone
from .plugins.model_parts import Head as Head
from .tasks.classification import ClassificationTask as ClassificationTask
from .tasks.multilabel import MultilabelTask as MultilabelTask
from .tasks.regression import RegressionTask as RegressionTask
from .tasks.segmentation import SegmentationTask as SegmentationTask
