{% from "_published.yaml" import format_published_path %}
# The SST paper's models C and D (Tables 1 and 2, Figures 5, 8 and 9): both orders, scored on the
# external test set. That has no masks, so segmentation is scored on validation data only.
{% include "_sst-head.yaml" %}
{{ require_tasks("segmentation", "binary", "multiclass") -}}
{% include "_data.yaml" %}
  image_size: 224
  split: {train: 0.8, validation: 0.2, test: 0, seed: 0}
  external:
    hamt: {{ format_published_path("ISIC 2018 Task 3 test set") }}
{% include "_sst.yaml" %}
{% include "_orders.yaml" %}
  # multiclass-only: [multiclass]   # the left half of Figure 8
{% include "_sst-plan.yaml" %}
