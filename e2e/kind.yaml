# The test cluster. e2e/node/create appends to the last list.
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
nodes:
  # Two folders on all nodes, as shared file systems would be: one of sources, and one for stores.
  # kind runs in the cluster's state folder.
  - role: control-plane
    extraMounts:
      - {hostPath: shared, containerPath: /mnt/shared, readOnly: true}
      - {hostPath: store, containerPath: /mnt/store}
  - role: worker
    extraMounts:
      - {hostPath: shared, containerPath: /mnt/shared, readOnly: true}
      - {hostPath: store, containerPath: /mnt/store}
  - role: worker
    extraMounts:
      - {hostPath: shared, containerPath: /mnt/shared, readOnly: true}
      - {hostPath: store, containerPath: /mnt/store}
kubeadmConfigPatches:
  # On a busy machine a lone controller would lose its lease and exit, and etcd would wait on the disk.
  - |
    kind: ClusterConfiguration
    controllerManager: {extraArgs: {leader-elect: "false"}}
    scheduler: {extraArgs: {leader-elect: "false"}}
    etcd: {local: {extraArgs: {unsafe-no-fsync: "true"}}}
  # A test waits for volume statistics, which come once a minute by default.
  - |
    kind: KubeletConfiguration
    volumeStatsAggPeriod: 5s
  # Tests kill a container many times in a row, and would wait up to 5 minutes for each restart.
  - |
    kind: KubeletConfiguration
    featureGates: {KubeletCrashLoopBackOffMax: true}
    crashLoopBackOff: {maxContainerRestartPeriod: 1s}
