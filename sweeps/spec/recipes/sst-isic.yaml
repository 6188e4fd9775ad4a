{% from "_published.yaml" import format_published_path %}
{% set stages = ["segmentation", "binary", "multiclass"] %}
# The SST paper's segmentation scores (Tables 1 and 3): masks from ISIC 2018 Task 1, scored on its
# fixed 1,000 test images. An image of that test set never trains any stage.
{% include "_sst-head.yaml" %}
{% if dataset.classes %}
{% include "_data.yaml" %}
{% else %}
data:
  path: {{ format_published_path("HAM10000") }}
{% endif %}
  image_size: 224
  split: {train: 0.75, validation: 0.15, test: 0.10, seed: 0}   # where there is no official one
{% if not (dataset.layout == "ISIC 2018 Task 3" and dataset.samples | selectattr("masks") | list) %}
stages:
  segmentation:
    data:
      path: {{ format_published_path("ISIC 2018 Task 1") }}
{% endif %}
{% include "_sst.yaml" %}
{% include "_orders.yaml" %}
seeds: 9   # the paper's 5 cannot reach p < 0.05 in a two-sided test
compare:
  metrics: [segmentation.iou, multiclass.accuracy]
