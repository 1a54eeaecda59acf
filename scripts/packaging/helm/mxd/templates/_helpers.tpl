{{/* A StatefulSet's name goes into a label, with a hash of 11 characters behind it. */}}
{{- define "mxd.name" -}}
{{- ternary .Release.Name (printf "%s-mxd" .Release.Name) (contains "mxd" .Release.Name) | trunc 52 | trimSuffix "-" -}}
{{- end -}}

{{- define "mxd.selector" -}}
app.kubernetes.io/name: mxd
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "mxd.labels" -}}
{{ include "mxd.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* The alerts compare the brokers of one job with each other. */}}
{{- define "mxd.job" -}}
{{ .Release.Namespace }}/{{ include "mxd.name" . }}
{{- end -}}
