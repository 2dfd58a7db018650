about: On a full node that no pool manages, one pod preempts another, a daemon stays pending, and the report counts both.
run: simulate --until 5m
steps:
- at: 1m
  apply:
  - apiVersion: v1
    kind: Pod
    metadata: {name: urgent}
    spec:
      priorityClassName: system-cluster-critical
      containers:
      - {name: app, image: pause, resources: {requests: {cpu: '2'}}}
- at: 2m
  apply:
    apiVersion: apps/v1
    kind: DaemonSet
    metadata: {name: logs}
    spec:
      selector: {matchLabels: {app: logs}}
      template:
        metadata: {labels: {app: logs}}
        spec:
          containers:
          - {name: app, image: pause, resources: {requests: {cpu: '1'}}}
expect:
  preemptions: 1
  pendingPods: 1
  outages: 0
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: general}
spec:
  template:
    spec:
      requirements:
      - {key: node.kubernetes.io/instance-type, operator: In, values: [m5.large]}
      - {key: karpenter.sh/capacity-type, operator: In, values: [spot]}
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
---
apiVersion: v1
kind: Node
metadata: {name: fixed}
status:
  capacity: {cpu: '2', memory: 8Gi, pods: '110'}
  allocatable: {cpu: '2', memory: 8Gi, pods: '110'}
---
apiVersion: v1
kind: Pod
metadata: {name: filler}
spec:
  nodeName: fixed
  containers:
  - {name: app, image: pause, resources: {requests: {cpu: '2'}}}
