# The paper splits by image, which puts a lesion on both sides. This split is grouped, so expect
# lower scores than it reports.
{{ require_tasks("multiclass") -}}
{% include "_data.yaml" %}
  image_size: 224
  split: {train: 0.8, validation: 0.05, test: 0.15, seed: 0}
model: {pretrained: false}
train:
  epochs: 100
  batch_size: 32
  optimizer: adamw
  lr: 2e-4
  weight_decay: 2e-4
  schedule: cosine
  lr_floor: 0.01
  augment: dermvit
  loss_weights: {binary: 0}
  class_weights: inverse   # the paper does not say which; or sqrt_inverse, or one for each class
