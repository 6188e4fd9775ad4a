# Does a U-Net beat SST's decoder, and does replay keep its masks through later stages?
#   stagesweep run examples/replay-study.yaml --set data.path=/data/ham10000 --out runs/replay
data: {path: ham10000, image_size: 64, limit: 2000}
model: {backbone: resnet18.a1_in1k, decoder: unet}
train: {epochs: 4, batch_size: 32, lr: 1e-3, schedule: cosine}
arms:
  sst: {order: [segmentation], model: {decoder: sst}}
  unet: [segmentation, multiclass]
  unet-replay: {order: [segmentation, multiclass], train: {replay: {segmentation: 1}}}
seeds: 8
compare:
  metrics: [segmentation.iou@final, multiclass.accuracy]
  baseline: unet
