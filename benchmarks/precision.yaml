# The default precision against fp32, at paired seeds.
#   stagesweep run benchmarks/precision.yaml --out runs/precision --set data.path="$PWD/ham10000"
data: {path: ham10000, image_size: 64, limit: 400}
model: resnet18.a1_in1k
train: {epochs: 2, batch_size: 32, lr: 1e-3}
arms:
  auto: [joint]
  fp32: {order: [joint], train: {precision: fp32}}
seeds: 6
compare: {metrics: [multiclass.macro_auc, segmentation.iou]}
