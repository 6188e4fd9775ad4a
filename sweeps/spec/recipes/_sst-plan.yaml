seeds: 8   # the paper's 5 cannot reach p < 0.05 in a two-sided test
compare:
  metrics: [{{ get_primary_metric(stages[-1]) }}]   # choose before you look at results
