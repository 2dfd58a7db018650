about: A daemon that selects on a label which the pool's nodes get after they boot has room on the next one.
run: plan --at 2026-01-02T12:00:00Z
expect: {'nodes[].instanceType': [m5.xlarge], disruptions: []}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: p}
spec:
  template:
    spec:
      requirements:
      - key: node.kubernetes.io/instance-type
        operator: In
        values: [m5.large, m5.xlarge, m5.2xlarge, m5.4xlarge]
      - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
  disruption: {consolidateAfter: 0s, budgets: [{nodes: 100%}]}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: agent, uid: DaemonSet-agent, namespace: default}
spec:
  selector: {matchLabels: {app: agent}}
  template:
    metadata: {labels: {app: agent}}
    spec:
      containers: [{name: app, image: pause, resources: {requests: {cpu: '1', memory: 128Mi}}}]
      nodeSelector: {example.com/agent-ready: 'true'}
---
apiVersion: v1
kind: Node
metadata:
  name: a
  labels:
    kubernetes.io/hostname: a
    topology.kubernetes.io/zone: us-east-1a
    node.kubernetes.io/instance-type: m5.large
    kubernetes.io/os: linux
    kubernetes.io/arch: amd64
    karpenter.sh/nodepool: p
    karpenter.sh/capacity-type: on-demand
    karpenter.sh/registered: 'true'
    karpenter.sh/initialized: 'true'
    example.com/agent-ready: 'true'
  creationTimestamp: '2026-01-01T00:00:00Z'
spec: {providerID: 'aws:///us-east-1a/i-a'}
status:
  capacity: {cpu: 1930m, memory: 6903Mi, pods: '29', ephemeral-storage: 17Gi}
  allocatable: {cpu: 1930m, memory: 6903Mi, pods: '29', ephemeral-storage: 17Gi}
  conditions: [{type: Ready, status: 'True'}]
---
apiVersion: v1
kind: Pod
metadata:
  name: agent-a
  uid: Pod-agent-a
  namespace: default
  labels: {app: agent}
  ownerReferences:
  - apiVersion: apps/v1
    kind: DaemonSet
    name: agent
    uid: DaemonSet-agent
    controller: true
  creationTimestamp: '2026-01-01T00:10:00Z'
spec:
  containers: [{name: app, image: pause, resources: {requests: {cpu: '1', memory: 128Mi}}}]
  nodeSelector: {example.com/agent-ready: 'true'}
  nodeName: a
status: {phase: Running, conditions: [{type: Ready, status: 'True'}]}
---
apiVersion: v1
kind: Pod
metadata:
  name: api-a
  uid: Pod-api-a
  namespace: default
  labels: {app: api}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: api, uid: api, controller: true}]
  creationTimestamp: '2026-01-01T00:10:00Z'
spec:
  containers: [{name: app, image: pause, resources: {requests: {cpu: 800m, memory: 128Mi}}}]
  nodeName: a
status: {phase: Running, conditions: [{type: Ready, status: 'True'}]}
---
apiVersion: v1
kind: Node
metadata:
  name: b
  labels:
    kubernetes.io/hostname: b
    topology.kubernetes.io/zone: us-east-1a
    node.kubernetes.io/instance-type: m5.large
    kubernetes.io/os: linux
    kubernetes.io/arch: amd64
    karpenter.sh/nodepool: p
    karpenter.sh/capacity-type: on-demand
    karpenter.sh/registered: 'true'
    karpenter.sh/initialized: 'true'
    example.com/agent-ready: 'true'
  creationTimestamp: '2026-01-01T00:00:00Z'
spec: {providerID: 'aws:///us-east-1a/i-b'}
status:
  capacity: {cpu: 1930m, memory: 6903Mi, pods: '29', ephemeral-storage: 17Gi}
  allocatable: {cpu: 1930m, memory: 6903Mi, pods: '29', ephemeral-storage: 17Gi}
  conditions: [{type: Ready, status: 'True'}]
---
apiVersion: v1
kind: Pod
metadata:
  name: agent-b
  uid: Pod-agent-b
  namespace: default
  labels: {app: agent}
  ownerReferences:
  - apiVersion: apps/v1
    kind: DaemonSet
    name: agent
    uid: DaemonSet-agent
    controller: true
  creationTimestamp: '2026-01-01T00:10:00Z'
spec:
  containers: [{name: app, image: pause, resources: {requests: {cpu: '1', memory: 128Mi}}}]
  nodeSelector: {example.com/agent-ready: 'true'}
  nodeName: b
status: {phase: Running, conditions: [{type: Ready, status: 'True'}]}
---
apiVersion: v1
kind: Pod
metadata:
  name: api-b
  uid: Pod-api-b
  namespace: default
  labels: {app: api}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: api, uid: api, controller: true}]
  creationTimestamp: '2026-01-01T00:10:00Z'
spec:
  containers: [{name: app, image: pause, resources: {requests: {cpu: 800m, memory: 128Mi}}}]
  nodeName: b
status: {phase: Running, conditions: [{type: Ready, status: 'True'}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: default}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers: [{name: app, image: pause, resources: {requests: {cpu: 1500m, memory: 128Mi}}}]
  replicas: 1
