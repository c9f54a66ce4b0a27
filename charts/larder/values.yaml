image:
  repository: larder
  # Empty: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent

# For example [{name: my-registry}].
imagePullSecrets: []

operator:
  # One leads, and the others stand by.
  replicas: 1
  catalog:
    # A PersistentVolumeClaim of this namespace that keeps snapshot indexes across restarts. With
    # more than one replica it must be ReadWriteMany. Empty: a new operator pod gets the indexes back
    # from the nodes, or lists again.
    existingClaim: ""
  resources:
    requests:
      cpu: 100m
      memory: 256Mi
    # The memory limit sets how large a Dataset can be: 4Gi lists over 10 million files.
    limits:
      memory: 4Gi
  nodeSelector: {}
  tolerations: []
  affinity: {}
  # More environment variables, as in a pod's spec: a proxy, for example.
  env: []
  serviceAccount:
    # Gives the operator a cloud identity. See access.ambientIdentityNamespaces.
    annotations: {}

node:
  # The disk tier's folder on each node. Put it on local NVMe.
  cacheDir: /var/lib/larder
  # The disk tier's budget, such as 500Gi. Empty: half of the room on that disk.
  diskSize: ""
  # The memory tier's budget. It is added to the daemon's memory request and limit.
  memorySize: 256Mi
  # How much of that disk, and of its inodes, the tier leaves free. Keep it above the kubelet's
  # eviction thresholds, which by default are up to 15%.
  keepFreePercent: 17
  # Lets the kernel read cached files by itself. With false every read is checked, at a cost in speed.
  passthrough: true
  # The kubelet's --root-dir.
  kubeletDir: /var/lib/kubelet
  # The daemon's, beside the memory tier. The request covers its buffers and indexes. The page cache
  # that it fills counts against the limit, so keep that generous. A CPU limit would stall the readers.
  resources:
    requests:
      cpu: 100m
      memory: 1280Mi
    limits:
      memory: 4Gi
  nodeSelector: {}
  # Every taint, so that Larder runs wherever a job can, whatever marks the GPU nodes.
  tolerations:
    - operator: Exists
  # Reads wait while a node has no daemon. The keeper gets this, the selector and the tolerations too.
  priorityClassName: system-node-critical
  # Reads on a node wait while its pod is replaced. With OnDelete, an upgrade leaves each pod until
  # you delete it.
  updateStrategy: RollingUpdate
  # More environment variables for the daemon, as in a pod's spec.
  env: []
  serviceAccount:
    # Gives the daemons a cloud identity. See access.ambientIdentityNamespaces.
    annotations: {}

# A small pod on each node, which holds the mounts while the daemon's pod is replaced.
keeper:
  resources:
    requests:
      cpu: 1m
      memory: 16Mi

# The nodes of a Region read from each other, over mutual TLS.
peers:
  enabled: true
  # On each daemon's pod.
  port: 7444
  # Lets only the daemons reach that port, and anyone the port for metrics.
  networkPolicy: true

access:
  # Namespaces whose Datasets may use Larder's own cloud identity in place of a Secret.
  ambientIdentityNamespaces: []
  # Those of them whose ReadWrite Datasets may use it too.
  ambientWriteNamespaces: []
  # Folders of the nodes that file:// sources may lie under, and who may use each. For example
  # [{path: /mnt/shared, namespaces: [team-a]}].
  hostPaths: []

# The Region "default". The operator applies what is set here each time it starts, and leaves the
# other fields to kubectl.
region:
  create: true
  # Empty: every node that no other Region selects.
  nodeSelector: {}
  # A bucket prefix or shared folder near the nodes. Empty: they read from the sources. For example
  # {url: s3://flash/larder, capacity: 10Ti, secretRef: {name: store, namespace: larder-system}}.
  store: {}
  # For example {expireAfterIdle: 720h, highWatermarkPercent: 90, lowWatermarkPercent: 80}.
  eviction: {}
  # How fast all the nodes together may hydrate, such as 2Gi. Empty: no limit.
  hydrationBytesPerSecond: ""

# Folders of the nodes that a Region's file:// store may lie under, such as [/mnt/lustre/larder]. Each
# must be the same on every node, and either empty or writable by uid 65532.
storePaths: []
