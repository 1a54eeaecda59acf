image:
  repository: ""  # where you pushed the image of `scripts/package --image`
  tag: ""         # the chart's version
  pullPolicy: IfNotPresent
  pullSecrets: []

replicas: 2

# One of these two.
rules: ""           # the text of the rules file: --set-file rules=FILE
rulesConfigMap: ""  # a ConfigMap of yours, with the key multiplexer.rules

listenHost: 0.0.0.0  # "[::]" in a cluster with IPv6
drainSeconds: 25
# A new broker is ready this long after it got its address: more than the clients' join_delay.
joinSeconds: 45
extraArgs: []

# The broker runs a shard for each CPU but one, at most one for each 96 MiB, and takes half of the memory as --max-memory.
resources:
  requests: {cpu: "2", memory: 1Gi}
  limits: {cpu: "2", memory: 1Gi}

# Who may connect, each as the `from` of a NetworkPolicy. `namespaceSelector: {}` is every pod of the cluster.
networkPolicy:
  enabled: true
  clients:  # port 1980
    - podSelector: {}  # this namespace
  monitors:  # port 1981, which asks for no login
    - podSelector: {}
    - {namespaceSelector: {}, podSelector: {matchLabels: {app.kubernetes.io/name: prometheus}}}

tls:
  secretName: ""      # of the type kubernetes.io/tls. With it, the broker's port takes TLS only
  verifyClients: false  # against that Secret's ca.crt

monitoring:
  serviceMonitor: false  # these two need the Prometheus Operator
  alerts: false
  interval: 15s
  labels: {}             # by which your Prometheus selects them

dpdk:
  enabled: false
  resource: ""   # the SR-IOV device plugin's, bound to vfio-pci, such as intel.com/sriov_dpdk
  network: ""    # the NetworkAttachmentDefinition
  addresses: []  # an IPv4 address on that network for each replica
  prefixLength: 24
  gateway: ""
  hugepages: 512Mi  # of 2 MiB

# The usual default forbids io_uring, and the broker then takes epoll.
seccompProfile: {type: RuntimeDefault}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}  # by default, brokers prefer nodes that have no other
