about: kube-scheduler keeps a node's room for the pod that it nominated, so only the victim's successor needs a node.
run: plan --at 2026-01-02T12:00:00Z
expect:
  nodes[].pods[]: [default/low-1]
  existing: []
  disruptions: []
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: p, uid: NodePool-p}
spec:
  template:
    spec:
      requirements:
      - key: node.kubernetes.io/instance-type
        operator: In
        values: [m5.xlarge]
      - key: karpenter.sh/capacity-type
        operator: In
        values: [on-demand]
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
  disruption:
    consolidateAfter: 0s
    budgets:
    - {nodes: 100%}
---
apiVersion: v1
kind: Node
metadata:
  name: a
  uid: Node-a
  labels: {kubernetes.io/hostname: a, topology.kubernetes.io/zone: us-east-1a, failure-domain.beta.kubernetes.io/zone: us-east-1a,
    node.kubernetes.io/instance-type: m5.xlarge, kubernetes.io/os: linux, kubernetes.io/arch: amd64, karpenter.sh/nodepool: p,
    karpenter.sh/capacity-type: on-demand, karpenter.sh/registered: 'true', karpenter.sh/initialized: 'true'}
  creationTimestamp: '2026-01-01T00:00:00Z'
spec: {providerID: 'aws:///us-east-1a/i-a'}
status:
  capacity: {cpu: 3920m, memory: 14162Mi, pods: '58', ephemeral-storage: 17Gi}
  allocatable: {cpu: 3920m, memory: 14162Mi, pods: '58', ephemeral-storage: 17Gi}
  conditions:
  - {type: Ready, status: 'True'}
---
apiVersion: v1
kind: Pod
metadata:
  name: low-0
  uid: Pod-low-0
  namespace: default
  labels: {app: low}
  ownerReferences:
  - {apiVersion: apps/v1, kind: ReplicaSet, name: low, uid: low, controller: true}
  creationTimestamp: '2026-01-01T00:10:00Z'
  deletionTimestamp: '2026-01-02T12:05:00Z'
  deletionGracePeriodSeconds: 600
spec:
  containers:
  - name: app
    image: pause
    resources:
      requests: {cpu: 1500m, memory: 128Mi}
  nodeName: a
status:
  phase: Running
  conditions:
  - {type: Ready, status: 'True'}
---
apiVersion: v1
kind: Pod
metadata:
  name: high-0
  uid: Pod-high-0
  namespace: default
  labels: {app: high}
  ownerReferences:
  - {apiVersion: apps/v1, kind: ReplicaSet, name: high, uid: high, controller: true}
  creationTimestamp: '2026-01-01T00:10:00Z'
spec:
  containers:
  - name: app
    image: pause
    resources:
      requests: {cpu: '3', memory: 128Mi}
  priority: 1000
status: {phase: Pending, nominatedNodeName: a}
---
apiVersion: v1
kind: Pod
metadata:
  name: low-1
  uid: Pod-low-1
  namespace: default
  labels: {app: low}
  ownerReferences:
  - {apiVersion: apps/v1, kind: ReplicaSet, name: low, uid: low, controller: true}
  creationTimestamp: '2026-01-01T00:10:00Z'
spec:
  containers:
  - name: app
    image: pause
    resources:
      requests: {cpu: 1500m, memory: 128Mi}
status: {phase: Pending}
