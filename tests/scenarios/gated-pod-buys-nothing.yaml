about: A pod with a scheduling gate buys nothing, whatever its status says.
run: plan
expect:
  nodes: []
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
apiVersion: v1
kind: Pod
metadata:
  name: train-0
  uid: Pod-train-0
  namespace: default
  labels: {app: train}
  ownerReferences:
  - {apiVersion: apps/v1, kind: ReplicaSet, name: train, uid: train, controller: true}
  creationTimestamp: '2026-01-01T00:10:00Z'
spec:
  containers:
  - name: app
    image: pause
    resources:
      requests: {cpu: '1', memory: 128Mi}
  schedulingGates:
  - {name: example.com/admission}
status:
  phase: Pending
  conditions:
  - {type: PodScheduled, status: 'False', reason: Unschedulable}
