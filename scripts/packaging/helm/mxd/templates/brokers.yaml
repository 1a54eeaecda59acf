{{- $name := include "mxd.name" . }}
{{- $dpdk := .Values.dpdk }}
{{- $resources := deepCopy .Values.resources }}
{{- if and .Values.tls.verifyClients (not .Values.tls.secretName) }}
{{- fail "tls.verifyClients needs tls.secretName" }}
{{- end }}
{{- if $dpdk.enabled }}
{{- if .Values.tls.secretName }}
{{- fail "tls and dpdk cannot both be on: the DPDK address would stay open without TLS" }}
{{- end }}
{{- $device := dict "hugepages-2Mi" $dpdk.hugepages (required "dpdk.resource is needed" $dpdk.resource) "1" }}
{{- $resources = merge $resources (dict "limits" $device) }}
{{- end }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "mxd.labels" . | nindent 4 }}
spec:
  serviceName: {{ $name }}
  replicas: {{ .Values.replicas }}
  podManagementPolicy: Parallel  # an update still takes them one by one
  selector:
    matchLabels: {{- include "mxd.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "mxd.labels" . | nindent 8 }}
      {{- $annotations := deepCopy .Values.podAnnotations }}
      {{- if $dpdk.enabled }}
      {{- $_ := set $annotations "k8s.v1.cni.cncf.io/networks" (required "dpdk.network is needed" $dpdk.network) }}
      {{- end }}
      annotations: {{ toJson $annotations }}
    spec:
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds 10 }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      {{- if .Values.affinity }}
      affinity: {{ toJson .Values.affinity }}
      {{- else }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- include "mxd.selector" . | nindent 20 }}
      {{- end }}
      containers:
        - name: mxd
          image: {{ printf "%s:%s" (required "set image.repository to where you pushed the image" .Values.image.repository) (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [/usr/bin/mxd]
          args:
            - --rules=/etc/mxd/rules/multiplexer.rules
            - {{ printf "--monitor-address=%s:1981" .Values.listenHost | quote }}
            - --drain-seconds={{ .Values.drainSeconds }}
            {{- if $dpdk.enabled }}
            - --config=/etc/mxd/addresses/$(POD_NAME)
            - --transport=dpdk
            - --dpdk-args=-a $(PCIDEVICE_{{ regexReplaceAll "[./]" $dpdk.resource "_" | upper }}) --in-memory
            - --dpdk-prefix-length={{ $dpdk.prefixLength }}
            {{- with $dpdk.gateway }}
            - {{ printf "--dpdk-gateway=%s" . | quote }}
            {{- end }}
            - {{ printf "--kernel-address=%s:1980" .Values.listenHost | quote }}
            {{- else if .Values.tls.secretName }}
            - --address=127.0.0.1:1982
            - {{ printf "--tls-address=%s:1980" .Values.listenHost | quote }}
            - --tls-certificate=/etc/mxd/tls/tls.crt
            - --tls-key=/etc/mxd/tls/tls.key
            {{- if .Values.tls.verifyClients }}
            - --tls-client-ca=/etc/mxd/tls/ca.crt
            {{- end }}
            {{- else }}
            - {{ printf "--address=%s:1980" .Values.listenHost | quote }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- if $dpdk.enabled }}
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
          {{- end }}
          ports:
            - {name: broker, containerPort: 1980}
            - {name: monitor, containerPort: 1981}
          startupProbe:
            httpGet: {path: /healthz, port: monitor}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: monitor}
            periodSeconds: 5
            timeoutSeconds: 3
          readinessProbe:
            httpGet: {path: /readyz, port: monitor}
            initialDelaySeconds: {{ .Values.joinSeconds }}
            periodSeconds: 2
          resources: {{ toJson $resources }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            seccompProfile: {{ toJson .Values.seccompProfile }}
            {{- if $dpdk.enabled }}
            runAsUser: 0  # Kubernetes gives capabilities to no other
            capabilities: {drop: [ALL], add: [IPC_LOCK]}
            {{- else }}
            runAsNonRoot: true
            capabilities: {drop: [ALL]}
            {{- end }}
          volumeMounts:
            - {name: rules, mountPath: /etc/mxd/rules, readOnly: true}
            {{- if .Values.tls.secretName }}
            - {name: tls, mountPath: /etc/mxd/tls, readOnly: true}
            {{- end }}
            {{- if $dpdk.enabled }}
            - {name: addresses, mountPath: /etc/mxd/addresses, readOnly: true}
            - {name: hugepages, mountPath: /dev/hugepages}
            - {name: run, mountPath: /var/run}
            {{- end }}
      volumes:
        - {name: rules, configMap: {name: {{ .Values.rulesConfigMap | default (printf "%s-rules" $name) | quote }}}}
        {{- with .Values.tls.secretName }}
        - {name: tls, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- if $dpdk.enabled }}
        - {name: addresses, configMap: {name: {{ $name }}-addresses}}
        - {name: hugepages, emptyDir: {medium: HugePages}}
        - {name: run, emptyDir: {}}
        {{- end }}
