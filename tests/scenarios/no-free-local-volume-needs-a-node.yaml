about: A pod that needs a local volume gets a new node when those of the running one are taken.
run: plan --at 2026-01-02T12:00:00Z
expect: {'nodes[].pods': [[default/db-1]], existing: []}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: p}
spec:
  template:
    spec:
      requirements:
      - {key: node.kubernetes.io/instance-type, operator: In, values: [m5d.xlarge]}
      - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
  disruption: {consolidateAfter: 0s, budgets: [{nodes: 100%}]}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: disks}
provisioner: kubernetes.io/no-provisioner
volumeBindingMode: WaitForFirstConsumer
---
apiVersion: v1
kind: Node
metadata:
  name: a
  labels:
    kubernetes.io/hostname: a
    topology.kubernetes.io/zone: us-east-1a
    node.kubernetes.io/instance-type: m5d.xlarge
    kubernetes.io/os: linux
    kubernetes.io/arch: amd64
    karpenter.sh/nodepool: p
    karpenter.sh/capacity-type: on-demand
    karpenter.sh/registered: 'true'
    karpenter.sh/initialized: 'true'
  creationTimestamp: '2026-01-01T00:00:00Z'
spec: {providerID: 'aws:///us-east-1a/i-a'}
status:
  capacity: {cpu: 3920m, memory: 14162Mi, pods: '58', ephemeral-storage: 17Gi}
  allocatable: {cpu: 3920m, memory: 14162Mi, pods: '58', ephemeral-storage: 17Gi}
  conditions: [{type: Ready, status: 'True'}]
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: d0}
spec:
  accessModes: [ReadWriteOnce]
  capacity: {storage: 1Gi}
  storageClassName: disks
  local: {path: /mnt/d0}
  nodeAffinity:
    required:
      nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [a]}]}]
  claimRef: {namespace: default, name: d0}
status: {phase: Bound}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: d0, namespace: default, annotations: {pv.kubernetes.io/bind-completed: 'yes'}}
spec:
  accessModes: [ReadWriteOnce]
  storageClassName: disks
  resources: {requests: {storage: 1Gi}}
  volumeName: d0
status: {phase: Bound}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: d1, namespace: default, annotations: {}}
spec:
  accessModes: [ReadWriteOnce]
  storageClassName: disks
  resources: {requests: {storage: 1Gi}}
status: {phase: Pending}
---
apiVersion: v1
kind: Pod
metadata:
  name: db-0
  uid: Pod-db-0
  namespace: default
  labels: {app: db}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: db, uid: db, controller: true}]
  creationTimestamp: '2026-01-01T00:10:00Z'
spec:
  containers: [{name: app, image: pause, resources: {requests: {cpu: '1', memory: 128Mi}}}]
  volumes: [{name: data, persistentVolumeClaim: {claimName: d0}}]
  nodeName: a
status: {phase: Running, conditions: [{type: Ready, status: 'True'}]}
---
apiVersion: v1
kind: Pod
metadata:
  name: db-1
  uid: Pod-db-1
  namespace: default
  labels: {app: db}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: db, uid: db, controller: true}]
  creationTimestamp: '2026-01-01T00:10:00Z'
spec:
  containers: [{name: app, image: pause, resources: {requests: {cpu: '1', memory: 128Mi}}}]
  volumes: [{name: data, persistentVolumeClaim: {claimName: d1}}]
status: {phase: Pending}
