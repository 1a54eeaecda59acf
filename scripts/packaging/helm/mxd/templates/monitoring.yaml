{{- $labels := merge (include "mxd.labels" . | fromYaml) .Values.monitoring.labels }}
{{- if .Values.monitoring.serviceMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "mxd.name" . }}
  labels: {{ toJson $labels }}
spec:
  selector:
    matchLabels: {{- include "mxd.selector" . | nindent 6 }}
  endpoints:
    - port: monitor
      interval: {{ .Values.monitoring.interval }}
      relabelings:
        - {action: replace, targetLabel: job, replacement: {{ include "mxd.job" . }}}
        - {action: replace, targetLabel: instance, sourceLabels: [__meta_kubernetes_pod_name]}
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "mxd.name" . }}
  labels: {{ toJson $labels }}
spec: {{ .Files.Get "alerts.yml" | replace `job="mxd"` (printf `job="%s"` (include "mxd.job" .)) | fromYaml | toJson }}
{{- end }}
