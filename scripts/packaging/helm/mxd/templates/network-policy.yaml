{{- if .Values.networkPolicy.enabled }}
{{- /* The schema refuses an empty list, which as a `from` would let everyone in. */}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "mxd.name" . }}
  labels: {{- include "mxd.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "mxd.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 1980}]
      from: {{ toJson .Values.networkPolicy.clients }}
    - ports: [{port: 1981}]
      from: {{ toJson .Values.networkPolicy.monitors }}
{{- end }}
