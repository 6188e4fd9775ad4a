data:
  path: {{ path | quote }}   # {{ dataset.layout }}, {{ dataset.samples | length }} images
{% for problem in dataset.problems %}
  # Problem: {{ problem | quote }}
{% endfor %}
{% for key, value in settings.items() %}
  {{ key }}: {{ value | quote }}
{% endfor %}
{% if dataset.mask_coding.classes | length > 1 and "mask_classes" not in settings %}
{% set names = dataset.mask_coding.class_names %}
  # The masks have the classes {{ names | quote }}. This names, merges or nests them:
  # mask_classes: {whole: {{ names | quote }}, part: {{ names[-1:] | quote }}}
{% endif %}
{% if not dataset.grouping and dataset.group_table %}
  # These labels have no lesion IDs. Put {{ dataset.group_table }} into the directory.
{% elif not dataset.grouping %}
  # Nothing says which images show the same patient, so each is split on its own. If some do,
  # that leaks: replace this line with group_pattern, or add a patient_id column.
  group: image
{% endif %}
{% if dataset.positive %}
  positive: {{ dataset.positive | quote }}   # the classes that the binary task calls positive
{% elif dataset.classes %}
  # To add the binary task, keep only its positive classes here:
  # positive: {{ dataset.classes | quote }}
{% endif %}
