about: A drifted node is replaced although its volume names the zone by the CSI driver's own key.
run: plan --at 2026-01-02T12:00:00Z
expect: {'disruptions[].remove': [[n1]], 'disruptions[].replacements[].zone': [us-east-1a]}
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
      - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
      expireAfter: Never
  disruption: {consolidateAfter: 0s}
---
apiVersion: v1
kind: Node
metadata:
  name: n1
  labels:
    karpenter.sh/nodepool: general
    node.kubernetes.io/instance-type: m5.large
    karpenter.sh/capacity-type: on-demand
    karpenter.sh/registered: 'true'
    karpenter.sh/initialized: 'true'
    kubernetes.io/arch: amd64
    kubernetes.io/os: linux
    kubernetes.io/hostname: n1
    topology.kubernetes.io/zone: us-east-1a
    topology.ebs.csi.aws.com/zone: us-east-1a
  creationTimestamp: '2026-01-01T00:00:00Z'
spec: {providerID: n1}
status:
  capacity: {cpu: '2', memory: 7Gi, pods: '58'}
  allocatable: {cpu: '2', memory: 7Gi, pods: '58'}
  conditions: [{type: Ready, status: 'True'}]
---
apiVersion: karpenter.sh/v1
kind: NodeClaim
metadata:
  name: n1
  labels:
    karpenter.sh/nodepool: general
    node.kubernetes.io/instance-type: m5.large
    karpenter.sh/capacity-type: on-demand
    karpenter.sh/registered: 'true'
    karpenter.sh/initialized: 'true'
    kubernetes.io/arch: amd64
    kubernetes.io/os: linux
    kubernetes.io/hostname: n1
    topology.kubernetes.io/zone: us-east-1a
    topology.ebs.csi.aws.com/zone: us-east-1a
  creationTimestamp: '2026-01-01T00:00:00Z'
spec:
  nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
  requirements:
  - key: node.kubernetes.io/instance-type
    operator: In
    values: [m5.large, m5.xlarge, m5.2xlarge]
  - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
status:
  providerID: n1
  conditions:
  - type: Drifted
    status: 'True'
    reason: AMIDrift
    message: x
    lastTransitionTime: '2026-01-02T00:00:00Z'
---
apiVersion: v1
kind: Pod
metadata:
  name: db-0
  namespace: default
  ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: db, uid: u, controller: true}]
spec:
  nodeName: n1
  containers: [{name: c, image: x, resources: {requests: {cpu: '1'}}}]
  volumes: [{name: d, persistentVolumeClaim: {claimName: data}}]
status: {phase: Running, conditions: [{type: Ready, status: 'True'}]}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data, namespace: default, annotations: {pv.kubernetes.io/bind-completed: 'yes'}}
spec: {volumeName: pv}
status: {phase: Bound}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: pv}
spec:
  csi: {driver: ebs.csi.aws.com}
  nodeAffinity:
    required:
      nodeSelectorTerms:
      - matchExpressions: [{key: topology.ebs.csi.aws.com/zone, operator: In, values: [us-east-1a]}]
