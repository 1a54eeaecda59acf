apiVersion: v1
kind: Service
metadata:
  name: {{ include "mxd.name" . }}
  labels: {{- include "mxd.labels" . | nindent 4 }}
spec:
  clusterIP: None
  # Clients learn of a broker while it is not ready yet. So by the time that another may be stopped, all of them use it.
  publishNotReadyAddresses: true
  selector: {{- include "mxd.selector" . | nindent 4 }}
  ports:
    - {name: broker, port: 1980}
    - {name: monitor, port: 1981}
