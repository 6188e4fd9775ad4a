# Beyond the SST paper, which fixes both loss weights at 1 and picks batch sizes by GPU use: each
# order gets the same search on validation data, and the winners are compared on fresh seeds.
{% include "_sst-head.yaml" %}
{{ require_tasks("binary", "multiclass") -}}
{% include "_data.yaml" %}
  image_size: 224
  split: {train: 0.75, validation: 0.15, test: 0.10, seed: 0}
{% include "_sst.yaml" %}
{% include "_orders.yaml" %}
search:
  trials: 24   # for each arm; the earlier stages train once for all of them
  space:
    # Adam barely notices a common factor, so only this weight's ratio to the other matters.
    multiclass.loss_weights.binary: {low: 0.05, high: 4, log: true}
    multiclass.batch_size: [64, 128, 144]
{% include "_sst-plan.yaml" %}
