about: An empty node that is not Ready goes, although it uses up the budget, since its going disrupts nothing.
run: plan --at 2026-01-02T12:00:00Z
expect:
  "disruptions[].[reason, remove]": [[Empty, [broken]]]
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
    - {nodes: 10%}
---
apiVersion: v1
kind: Node
metadata:
  name: broken
  uid: Node-broken
  labels: {kubernetes.io/hostname: broken, topology.kubernetes.io/zone: us-east-1a, failure-domain.beta.kubernetes.io/zone: us-east-1a,
    node.kubernetes.io/instance-type: m5.large, kubernetes.io/os: linux, kubernetes.io/arch: amd64, karpenter.sh/nodepool: p,
    karpenter.sh/capacity-type: on-demand, karpenter.sh/registered: 'true', karpenter.sh/initialized: 'true'}
  creationTimestamp: '2026-01-01T00:00:00Z'
spec: {providerID: 'aws:///us-east-1a/i-broken'}
status:
  capacity: {cpu: 1930m, memory: 6903Mi, pods: '29', ephemeral-storage: 17Gi}
  allocatable: {cpu: 1930m, memory: 6903Mi, pods: '29', ephemeral-storage: 17Gi}
  conditions:
  - {type: Ready, status: Unknown, lastTransitionTime: '2026-01-01T01:00:00Z'}
---
apiVersion: v1
kind: Node
metadata:
  name: idle-0
  uid: Node-idle-0
  labels: {kubernetes.io/hostname: idle-0, topology.kubernetes.io/zone: us-east-1a, failure-domain.beta.kubernetes.io/zone: us-east-1a,
    node.kubernetes.io/instance-type: m5.large, kubernetes.io/os: linux, kubernetes.io/arch: amd64, karpenter.sh/nodepool: p,
    karpenter.sh/capacity-type: on-demand, karpenter.sh/registered: 'true', karpenter.sh/initialized: 'true'}
  creationTimestamp: '2026-01-01T00:00:00Z'
spec: {providerID: 'aws:///us-east-1a/i-idle-0'}
status:
  capacity: {cpu: 1930m, memory: 6903Mi, pods: '29', ephemeral-storage: 17Gi}
  allocatable: {cpu: 1930m, memory: 6903Mi, pods: '29', ephemeral-storage: 17Gi}
  conditions:
  - {type: Ready, status: 'True'}
---
apiVersion: v1
kind: Node
metadata:
  name: idle-1
  uid: Node-idle-1
  labels: {kubernetes.io/hostname: idle-1, topology.kubernetes.io/zone: us-east-1a, failure-domain.beta.kubernetes.io/zone: us-east-1a,
    node.kubernetes.io/instance-type: m5.large, kubernetes.io/os: linux, kubernetes.io/arch: amd64, karpenter.sh/nodepool: p,
    karpenter.sh/capacity-type: on-demand, karpenter.sh/registered: 'true', karpenter.sh/initialized: 'true'}
  creationTimestamp: '2026-01-01T00:00:00Z'
spec: {providerID: 'aws:///us-east-1a/i-idle-1'}
status:
  capacity: {cpu: 1930m, memory: 6903Mi, pods: '29', ephemeral-storage: 17Gi}
  allocatable: {cpu: 1930m, memory: 6903Mi, pods: '29', ephemeral-storage: 17Gi}
  conditions:
  - {type: Ready, status: 'True'}
