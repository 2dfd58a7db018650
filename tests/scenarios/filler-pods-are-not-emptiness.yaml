about: A node is not empty because its pod has a very low priority.
run: simulate --until 1h
expect: {launches: 1, evictions: 0, pendingPods: 0}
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
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: filler}
value: -1000000000
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: batch, uid: Deployment-batch, namespace: default}
spec:
  selector:
    matchLabels: {app: batch}
  template:
    metadata:
      labels: {app: batch}
    spec:
      containers:
      - name: app
        image: pause
        resources:
          requests: {cpu: '1', memory: 128Mi}
      priorityClassName: filler
  replicas: 1
