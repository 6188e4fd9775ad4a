# A U-Net on a pretrained backbone, with the usual fine-tuning settings. It is meant for a GPU.
{% include "_data.yaml" %}
  image_size: 224
{% set fold_count = select_fold_count(8) %}
{% include "_folds.yaml" %}
model: {backbone: swin_tiny_patch4_window7_224{{ ", decoder: unet" if "segmentation" in stages else "" }}}   # any timm name
train:   # for every stage; `stages` overrides it for one
  epochs: 30
  batch_size: 32
  optimizer: adamw
  lr: 3e-4
  weight_decay: 0.05
  schedule: cosine
  warmup_epochs: 2
  layer_decay: 0.9
  gradient_clip: 1
  ema_decay: 0.99
{% set compares_single_models = "segmentation" in stages and stages | length > 1 %}
{% if compares_single_models %}
  # Later stages keep the losses of earlier ones, so that the last checkpoint serves every task.
  replay: {segmentation: 1, {{ stages[-1] }}: 1}
{% endif %}
{% include "_orders.yaml" %}
seeds: {{ fold_count or 8 }}
compare:   # choose before you look at results
{% if compares_single_models %}
  metrics: [{{ get_primary_metric(stages[-1]) }}@final, segmentation.iou@final]   # @final: at each arm's last checkpoint
{% else %}
  metrics: [{{ get_primary_metric(stages[-1]) }}]
{% endif %}
