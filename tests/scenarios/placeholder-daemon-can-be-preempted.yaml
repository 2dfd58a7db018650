about: A GPU that only a placeholder daemon would hold is bought for a pod that outranks it.
run: simulate --until 10m
expect: {launches: 1, preemptions: 1, evictions: 0, finalHourlyCost: 1.006}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: p}
spec:
  template:
    spec:
      requirements:
      - {key: node.kubernetes.io/instance-type, operator: In, values: [g5.xlarge]}
      - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
  disruption: {consolidateAfter: 0s, budgets: [{nodes: 100%}]}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: filler}
value: -100
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: filler, uid: DaemonSet-filler, namespace: default}
spec:
  selector: {matchLabels: {app: filler}}
  template:
    metadata: {labels: {app: filler}}
    spec:
      containers:
      - name: app
        image: pause
        resources: {requests: {nvidia.com/gpu: '1'}, limits: {nvidia.com/gpu: '1'}}
      priorityClassName: filler
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: train, namespace: default}
spec:
  selector: {matchLabels: {app: train}}
  template:
    metadata: {labels: {app: train}}
    spec:
      containers:
      - name: app
        image: pause
        resources: {requests: {cpu: '1', nvidia.com/gpu: '1'}, limits: {nvidia.com/gpu: '1'}}
  replicas: 1
