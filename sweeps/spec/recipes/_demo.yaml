# Both SST orders on generated lesions, with a tiny backbone from random weights.
data:
  path: data
  image_size: 32
  positive: [melanoma, carcinoma]
  split: {train: 0.6, validation: 0.15, test: 0.25}
model: {backbone: test_resnet, pretrained: false}
train: {epochs: 4, batch_size: 16, lr: 3e-3, schedule: cosine}
stages:
  segmentation: {epochs: 3}
  binary: {epochs: 2}
arms:
  seg-first: [segmentation, binary, multiclass]
  cls-first: [binary, multiclass, segmentation]
seeds: 6
compare:
  metrics: [multiclass.accuracy]
