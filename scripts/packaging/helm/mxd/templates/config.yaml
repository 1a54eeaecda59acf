{{- if eq (empty .Values.rules) (empty .Values.rulesConfigMap) }}
{{- fail "give the rules in one way: --set-file rules=FILE, or --set rulesConfigMap=NAME" }}
{{- end }}
{{- if .Values.rules }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "mxd.name" . }}-rules
  labels: {{- include "mxd.labels" . | nindent 4 }}
data:
  multiplexer.rules: {{ toJson .Values.rules }}
{{- end }}
{{- if .Values.dpdk.enabled }}
{{- if lt (len .Values.dpdk.addresses) (int .Values.replicas) }}
{{- fail "dpdk.addresses needs an address for each replica" }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "mxd.name" . }}-addresses
  labels: {{- include "mxd.labels" . | nindent 4 }}
data:
  {{- range $index, $address := .Values.dpdk.addresses }}
  {{ include "mxd.name" $ }}-{{ $index }}: {{ printf "address = %s:1980\n" $address | toJson }}
  {{- end }}
{{- end }}
