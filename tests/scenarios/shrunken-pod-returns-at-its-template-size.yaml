about: A pod that was shrunk in place comes back at its template's size, which no cheaper node holds.
run: plan --at 2026-01-02T12:00:00Z
expect:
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
        values: [m5.large, m5.xlarge, m5.2xlarge, m5.4xlarge]
      - key: karpenter.sh/capacity-type
        operator: In
        values: [on-demand]
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
  disruption:
    consolidateAfter: 0s
    budgets:
    - {nodes: 100%}
---
apiVersion: apps/v1
kind: ReplicaSet
metadata: {name: web, uid: web, namespace: default}
spec:
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
      - name: app
        image: pause
        resources:
          requests: {cpu: '3', memory: 128Mi}
  replicas: 1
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
  name: web-0
  uid: Pod-web-0
  namespace: default
  labels: {app: web}
  ownerReferences:
  - {apiVersion: apps/v1, kind: ReplicaSet, name: web, uid: web, controller: true}
  creationTimestamp: '2026-01-01T00:10:00Z'
  generation: 2
spec:
  containers:
  - name: app
    image: pause
    resources:
      requests: {cpu: 500m, memory: 128Mi}
  nodeName: a
status:
  phase: Running
  conditions:
  - {type: Ready, status: 'True'}
