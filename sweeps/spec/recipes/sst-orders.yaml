# Beyond the SST paper: all six orders, with the controls that it lacks.
{% include "_sst-head.yaml" %}
{{ require_tasks("segmentation", "binary", "multiclass") -}}
{% include "_data.yaml" %}
  image_size: 224
  split: {train: 0.75, validation: 0.15, test: 0.10, seed: 0}
{% include "_sst.yaml" %}
arms:
  permute: [segmentation, binary, multiclass]
  # The first stages of the orders are these three, so they train nothing more.
  segmentation-only: [segmentation]
  binary-only: [binary]
  multiclass-only: [multiclass]
  joint: [joint]
  equal-epoch: [binary, binary, multiclass]   # as long as segmentation first, without its masks
seeds: 11   # the paper's 5 cannot reach p < 0.05, and these 8 tests take at least 9
compare:
  metrics: [multiclass.accuracy]
  baseline: segmentation-binary-multiclass
