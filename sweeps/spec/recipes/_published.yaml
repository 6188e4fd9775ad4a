{% macro format_published_path(layout) -%}
{% set path = find_published_dataset(layout) %}
{{ (path or layout) | quote }}   # {{ layout if path else "not found beside the data: put its directory here" }}
{%- endmacro %}
