# The DermViT paper's Table 3. By their parameter counts, its rows "+ DCP" and "+ DFG" have DHA too.
{% include "_dermvit.yaml" %}
arms:
  full: {order: [multiclass], model: dermvit}
  baseline: {order: [multiclass], model: vit_base_patch16_224}
  dha: {order: [multiclass], model: dermvit_dha}
  dha-dcp: {order: [multiclass], model: dermvit_dha_dcp}
  dha-dfg: {order: [multiclass], model: dermvit_dha_dfg}
seeds: 10   # these 4 tests take at least 8
compare:
  metrics: [multiclass.macro_f1]
  baseline: full
