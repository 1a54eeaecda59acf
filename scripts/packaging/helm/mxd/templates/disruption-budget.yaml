apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "mxd.name" . }}
  labels: {{- include "mxd.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "mxd.selector" . | nindent 6 }}
