about: A static pool that shrinks gives up the node that is not annotated do-not-disrupt.
run: plan
expect:
  "disruptions[].[reason, remove]": [[ScaledDown, [b]]]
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
        values: [m5.large]
      - key: karpenter.sh/capacity-type
        operator: In
        values: [on-demand]
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
  disruption:
    consolidateAfter: 0s
    budgets:
    - {nodes: 100%}
  replicas: 2
---
apiVersion: v1
kind: Node
metadata:
  name: a
  uid: Node-a
  labels: {kubernetes.io/hostname: a, topology.kubernetes.io/zone: us-east-1a, failure-domain.beta.kubernetes.io/zone: us-east-1a,
    node.kubernetes.io/instance-type: m5.large, kubernetes.io/os: linux, kubernetes.io/arch: amd64, karpenter.sh/nodepool: p,
    karpenter.sh/capacity-type: on-demand, karpenter.sh/registered: 'true', karpenter.sh/initialized: 'true'}
  creationTimestamp: '2026-01-01T00:00:00Z'
  annotations: {karpenter.sh/do-not-disrupt: 'true'}
spec: {providerID: 'aws:///us-east-1a/i-a'}
status:
  capacity: {cpu: 1930m, memory: 6903Mi, pods: '29', ephemeral-storage: 17Gi}
  allocatable: {cpu: 1930m, memory: 6903Mi, pods: '29', ephemeral-storage: 17Gi}
  conditions:
  - {type: Ready, status: 'True'}
---
apiVersion: v1
kind: Node
metadata:
  name: b
  uid: Node-b
  labels: {kubernetes.io/hostname: b, topology.kubernetes.io/zone: us-east-1a, failure-domain.beta.kubernetes.io/zone: us-east-1a,
    node.kubernetes.io/instance-type: m5.large, kubernetes.io/os: linux, kubernetes.io/arch: amd64, karpenter.sh/nodepool: p,
    karpenter.sh/capacity-type: on-demand, karpenter.sh/registered: 'true', karpenter.sh/initialized: 'true'}
  creationTimestamp: '2026-01-01T00:00:00Z'
  annotations: {}
spec: {providerID: 'aws:///us-east-1a/i-b'}
status:
  capacity: {cpu: 1930m, memory: 6903Mi, pods: '29', ephemeral-storage: 17Gi}
  allocatable: {cpu: 1930m, memory: 6903Mi, pods: '29', ephemeral-storage: 17Gi}
  conditions:
  - {type: Ready, status: 'True'}
---
apiVersion: v1
kind: Node
metadata:
  name: c
  uid: Node-c
  labels: {kubernetes.io/hostname: c, topology.kubernetes.io/zone: us-east-1a, failure-domain.beta.kubernetes.io/zone: us-east-1a,
    node.kubernetes.io/instance-type: m5.large, kubernetes.io/os: linux, kubernetes.io/arch: amd64, karpenter.sh/nodepool: p,
    karpenter.sh/capacity-type: on-demand, karpenter.sh/registered: 'true', karpenter.sh/initialized: 'true'}
  creationTimestamp: '2026-01-01T00:00:00Z'
  annotations: {karpenter.sh/do-not-disrupt: 'true'}
spec: {providerID: 'aws:///us-east-1a/i-c'}
status:
  capacity: {cpu: 1930m, memory: 6903Mi, pods: '29', ephemeral-storage: 17Gi}
  allocatable: {cpu: 1930m, memory: 6903Mi, pods: '29', ephemeral-storage: 17Gi}
  conditions:
  - {type: Ready, status: 'True'}
