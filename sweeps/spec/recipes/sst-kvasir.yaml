{% from "_published.yaml" import format_published_path %}
{% set stages = ["segmentation", "binary", "multiclass"] %}
# The SST paper's models E and F (Table 6, Figure 11): classes from Kvasir, masks from Kvasir-SEG.
# The paper takes the two to share no image, but Kvasir-SEG is Kvasir's polyp class, cropped. Here
# the copies are matched and kept on one side. Neither set has patient IDs, so the split is by image.
data:
  path: {{ format_published_path("Kvasir") }}
  image_size: 224
  split: {train: 0.75, validation: 0.15, test: 0.10, seed: 0}
stages:
  segmentation:
    data:
      path: {{ format_published_path("Kvasir-SEG") }}
{% include "_sst.yaml" %}
{% include "_orders.yaml" %}
{% include "_sst-plan.yaml" %}
