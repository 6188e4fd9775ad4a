# Does segmentation first help classification? All of HAM10000, at a size for two CPU cores.
# Copy this beside the two data folders, then:
#   stagesweep run order-study.yaml --out runs/order-study
#   stagesweep explain runs/order-study
data:
  path: ham10000
  image_size: 64
  external: {hamt: hamt}   # the ISIC 2018 Task 3 test set
model: mobilenetv3_small_100.lamb_in1k
train: {epochs: 2, batch_size: 64, lr: 5e-4, schedule: cosine}
stages:
  joint: {epochs: 4}   # as many with labels as seg-first has
arms:
  seg-first: [segmentation, binary, multiclass]
  cls-first: [binary, multiclass, segmentation]
  equal-epochs: [binary, binary, multiclass]   # as long as seg-first before its score, without masks
  joint: [joint]
seeds: 8
compare:
  metrics: [multiclass.macro_auc]   # accuracy would mostly count nevi, two thirds of the images
  baseline: seg-first
