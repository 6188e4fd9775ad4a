arms:   # each is an order of stages; every stage starts from the best weights of the one before
{% if "segmentation" in stages and stages | length > 1 %}
  seg-first: [{{ stages | join(", ") }}]
  cls-first: [{{ (stages[1:] + stages[:1]) | join(", ") }}]
{% elif stages | length > 1 %}
  binary-first: [binary, multiclass]
  multiclass-only: [multiclass, multiclass]   # twice, so that both arms train equally long
{% else %}
  # This data has one task, so there is no order to compare. These compare the starting weights.
  pretrained: [{{ stages[0] }}]
  from-scratch: {order: [{{ stages[0] }}], model: {pretrained: false}}
{% endif %}
