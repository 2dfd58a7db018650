about: A type is bought for a pod that fits its running nodes, though not the catalog's estimate.
run: plan --at 2026-01-02T12:00:00Z
expect: {'nodes[].instanceType': [m5.4xlarge], unschedulable: []}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: p}
spec:
  template:
    spec:
      requirements:
      - {key: node.kubernetes.io/instance-type, operator: In, values: [m5.4xlarge]}
      - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
  disruption: {consolidateAfter: 0s, budgets: [{nodes: 100%}]}
---
apiVersion: v1
kind: Node
metadata:
  name: a
  labels:
    kubernetes.io/hostname: a
    topology.kubernetes.io/zone: us-east-1a
    node.kubernetes.io/instance-type: m5.4xlarge
    kubernetes.io/os: linux
    kubernetes.io/arch: amd64
    karpenter.sh/nodepool: p
    karpenter.sh/capacity-type: on-demand
    karpenter.sh/registered: 'true'
    karpenter.sh/initialized: 'true'
  creationTimestamp: '2026-01-01T00:00:00Z'
spec: {providerID: 'aws:///us-east-1a/i-a'}
status:
  capacity: {cpu: 15890m, memory: 63000Mi, pods: '234', ephemeral-storage: 17Gi}
  allocatable: {cpu: 15890m, memory: 60071Mi, pods: '234', ephemeral-storage: 17Gi}
  conditions: [{type: Ready, status: 'True'}]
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
  containers: [{name: app, image: pause, resources: {requests: {cpu: '1', memory: 59000Mi}}}]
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
  containers: [{name: app, image: pause, resources: {requests: {cpu: '1', memory: 59000Mi}}}]
status: {phase: Pending}
