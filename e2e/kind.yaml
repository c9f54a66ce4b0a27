# The test cluster. e2e/node/create appends to the last list.
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
nodes:
  # One folder on all nodes, as a shared file system would be. kind runs in the cluster's state folder.
  - {role: control-plane, extraMounts: [{hostPath: shared, containerPath: /mnt/shared, readOnly: true}]}
  - {role: worker, extraMounts: [{hostPath: shared, containerPath: /mnt/shared, readOnly: true}]}
  - {role: worker, extraMounts: [{hostPath: shared, containerPath: /mnt/shared, readOnly: true}]}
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
