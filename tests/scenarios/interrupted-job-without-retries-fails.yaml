about: A Job with no retries fails when its spot node is taken back, and no node is kept to run it again.
run: simulate --until 20m
steps:
- {at: 5m, interrupt: {count: 1}}
expect:
  failedJobs: 1
  nodes: 0
  pendingPods: 0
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
apiVersion: batch/v1
kind: Job
metadata: {name: train}
spec:
  backoffLimit: 0
  template:
    metadata:
      labels: {simulated.headrace.dev/run-for: 1h}
    spec:
      restartPolicy: Never
      containers:
      - {name: app, image: pause, resources: {requests: {cpu: '1'}}}
