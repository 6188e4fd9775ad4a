# The DermViT paper's Table 1 on HAM10000 or ISIC 2018, and its Table 2 on ISIC 2019. RCSABC,
# which it only quotes, is left out. MACs here count attention, which the paper's do not.
{% include "_dermvit.yaml" %}
arms:
  dermvit: {order: [multiclass], model: dermvit}
  biformer: {order: [multiclass], model: dermvit_dha}   # the paper's row of that name
  resnet34: {order: [multiclass], model: resnet34}
  resnet50: {order: [multiclass], model: resnet50}
  resnet101: {order: [multiclass], model: resnet101}
  convnext-t: {order: [multiclass], model: convnext_tiny}
  swin-t: {order: [multiclass], model: swin_tiny_patch4_window7_224}
  swin-s: {order: [multiclass], model: swin_small_patch4_window7_224}
  vit-b: {order: [multiclass], model: vit_base_patch16_224}
seeds: 11   # these 8 tests take at least 9
compare:
  metrics: [multiclass.macro_f1]
  baseline: dermvit
