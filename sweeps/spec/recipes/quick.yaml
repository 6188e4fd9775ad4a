# A first answer on a laptop's CPU. It is far smaller than the SST paper's experiment, so it
# shows how the sweep works, and says little about larger models.
{% include "_data.yaml" %}
  image_size: 64
  limit: 1500   # a stratified sample of this many groups; remove it to use all
{% set fold_count = select_fold_count(6) %}
{% include "_folds.yaml" %}
model: {backbone: resnet18.a1_in1k, pretrained: true{{ ", decoder: unet" if "segmentation" in stages else "" }}}   # any timm name
{# Three epochs of a small data set are too few steps to learn from. #}
{% set image_count = dataset.samples | length %}
train: {epochs: {{ [30, 9000 // image_count] | min if image_count < 1500 else 3 }}, batch_size: 32, lr: 1e-3}   # for every stage; `stages` overrides it for one
{% include "_orders.yaml" %}
seeds: {{ fold_count or 6 }}   # the Wilcoxon test needs at least 6 for one comparison
compare:
  metrics: [{{ get_primary_metric(stages[-1]) }}]   # choose before you look at results
