"""The stage that trains SST's three tasks at once or, on data with findings, masks and findings."""

from .binary import BINARY
from .multiclass import MULTICLASS
from .multilabel import MULTILABEL
from .segmentation import SEGMENTATION

JOINT_NAME = "joint"
JOINT_TASKS = (SEGMENTATION, BINARY, MULTICLASS)
JOINT_TASKS_WITH_FINDINGS = (SEGMENTATION, MULTILABEL)
