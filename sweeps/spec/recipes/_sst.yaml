model: {backbone: swin_large_patch4_window7_224, pretrained: true}
train:
  epochs: 100
  # The paper gives one order 144 and the other 128, which confounds the comparison.
  batch_size: 128
  # micro_batch: 32   # if that does not fit the GPU
  lr: 1e-4
  schedule: exponential
  lr_decay: 0.95
  loss_weights: {multiclass: 1, binary: 1, bce: 1, dice: 0}   # equation 7, and BCE alone for masks
  augment: sst
  validation_crop: true   # as the paper; test images are resized whole
  snapshots: 4   # of the first seed, for `stagesweep explain`
