# Unlike the paper's released code, one grouped split serves all tasks, checkpoints are chosen on
# validation data, and IoU is a mean over images. Expect lower scores than it reports.
