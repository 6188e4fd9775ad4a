{% if fold_count %}
  split: {folds: {{ fold_count }}, validation: 0.15, seed: 0}   # cross-validation: each seed uses another fold
{% else %}
  split: {train: 0.75, validation: 0.15, test: 0.10, seed: 0}
{% endif %}
