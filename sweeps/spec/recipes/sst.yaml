# The SST paper's models A and B (Table 1, Figures 4, 6 and 7): both orders on an internal split.
{% include "_sst-head.yaml" %}
{% include "_data.yaml" %}
  image_size: 224
  split: {train: 0.75, validation: 0.15, test: 0.10, seed: 0}
{% include "_sst.yaml" %}
{% include "_orders.yaml" %}
{% include "_sst-plan.yaml" %}
