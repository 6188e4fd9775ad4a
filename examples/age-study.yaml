# Does learning the diagnosis first help to estimate a patient's age? On two CPU cores.
# Copy this and age_regression.py beside the data's directory, then:
#   stagesweep run age-study.yaml --out runs/age-study
data:
  path: ham10000
  image_size: 64
model: resnet18.a1_in1k
train: {epochs: 5, batch_size: 32, lr: 5e-4, schedule: cosine}
stages:
  age:
    task: age_regression.py:AgeRegression
    loss: {age: age_regression.py:huber}
metrics:
  age: [age_regression.py:within_10_years]
arms:
  age-only: [age]
  diagnosis-first: [multiclass, age]
seeds: 6
compare:
  metrics: [age.mae]
