about: A healthy node in a zone that the catalog lacks has not drifted, and new nodes go to the cluster's own zones.
run: plan
expect:
  disruptions: []
  "nodes[].zone": [eu-west-1a]
  "length(notes[?contains(@, 'stand in for those of eu-west-1a')])": 1
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: general}
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:
      - key: node.kubernetes.io/instance-type
        operator: In
        values: [m5.large, m5.xlarge, m5.2xlarge]
      - key: karpenter.sh/capacity-type
        operator: In
        values: [on-demand]
      expireAfter: Never
  disruption: {consolidateAfter: 0s}
---
apiVersion: v1
kind: Node
metadata:
  name: n1
  labels: {karpenter.sh/nodepool: general, node.kubernetes.io/instance-type: m5.large, karpenter.sh/capacity-type: on-demand, karpenter.sh/registered: 'true',
    karpenter.sh/initialized: 'true', kubernetes.io/arch: amd64, kubernetes.io/os: linux, kubernetes.io/hostname: n1, topology.kubernetes.io/zone: eu-west-1a,
    topology.ebs.csi.aws.com/zone: eu-west-1a}
  creationTimestamp: '2026-01-01T00:00:00Z'
spec: {providerID: n1}
status:
  capacity: {cpu: '2', memory: 7Gi, pods: '58'}
  allocatable: {cpu: '2', memory: 7Gi, pods: '58'}
  conditions:
  - {type: Ready, status: 'True'}
---
apiVersion: karpenter.sh/v1
kind: NodeClaim
metadata:
  name: n1
  labels: {karpenter.sh/nodepool: general, node.kubernetes.io/instance-type: m5.large, karpenter.sh/capacity-type: on-demand, karpenter.sh/registered: 'true',
    karpenter.sh/initialized: 'true', kubernetes.io/arch: amd64, kubernetes.io/os: linux, kubernetes.io/hostname: n1, topology.kubernetes.io/zone: eu-west-1a,
    topology.ebs.csi.aws.com/zone: eu-west-1a}
  creationTimestamp: '2026-01-01T00:00:00Z'
spec:
  nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
  requirements:
  - key: node.kubernetes.io/instance-type
    operator: In
    values: [m5.large, m5.xlarge, m5.2xlarge]
  - key: karpenter.sh/capacity-type
    operator: In
    values: [on-demand]
status:
  providerID: n1
  conditions: []
---
apiVersion: v1
kind: Pod
metadata:
  name: db-0
  namespace: default
  ownerReferences:
  - {apiVersion: apps/v1, kind: StatefulSet, name: db, uid: u, controller: true}
spec:
  nodeName: n1
  containers:
  - name: c
    image: x
    resources:
      requests: {cpu: 1500m}
status:
  phase: Running
  conditions:
  - {type: Ready, status: 'True'}
---
apiVersion: v1
kind: Pod
metadata: {name: web, namespace: default}
spec:
  containers:
  - name: c
    image: x
    resources:
      requests: {cpu: 1500m}
