about: A spot notice is a deadline, so a protected pod gets a successor at once and its grace period before the end.
run: simulate --until 20m
steps:
- {at: 10m, interrupt: {count: 1}}
expect:
  evictions: 1
  pendingPods: 0
  "log[?type=='launch'] | [1].atMs < `1767571810000`": true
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
        values: [spot]
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
  disruption:
    consolidateAfter: 0s
    budgets:
    - {nodes: 100%}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: runner, uid: Deployment-runner, namespace: default}
spec:
  selector:
    matchLabels: {app: runner}
  template:
    metadata:
      labels: {app: runner}
      annotations: {karpenter.sh/do-not-disrupt: 'true'}
    spec:
      containers:
      - name: app
        image: pause
        resources:
          requests: {cpu: '1', memory: 128Mi}
  replicas: 1
