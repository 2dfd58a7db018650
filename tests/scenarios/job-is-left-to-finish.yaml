about: No saving is worth evicting a Job that has no retry left.
run: simulate --until 90m
expect: {evictions: 0, failedJobs: 0, nodes: 0}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: cpu}
spec:
  disruption: {consolidateAfter: 30s}
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:
      - key: karpenter.sh/capacity-type
        operator: In
        values: [on-demand]
      - key: karpenter.k8s.aws/instance-category
        operator: In
        values: [c, m, r]
      - key: kubernetes.io/arch
        operator: In
        values: [amd64]
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: gpu}
spec:
  disruption: {consolidateAfter: 30s}
  limits: {nvidia.com/gpu: 40}
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      taints:
      - {key: nvidia.com/gpu, effect: NoSchedule}
      requirements:
      - key: karpenter.sh/capacity-type
        operator: In
        values: [on-demand]
      - key: karpenter.k8s.aws/instance-family
        operator: In
        values: [g5, g6, p4d, p5]
---
apiVersion: batch/v1
kind: Job
metadata: {name: short, namespace: t1}
spec:
  parallelism: 7
  completions: 7
  template:
    metadata:
      labels: {app: short, simulated.headrace.dev/run-for: 50m}
      annotations: {}
    spec:
      containers:
      - name: c
        image: x
        resources:
          requests: {cpu: '20', memory: 80Gi}
          limits: {nvidia.com/gpu: 1}
      nodeSelector: {node.kubernetes.io/instance-type: g5.48xlarge}
      restartPolicy: Never
      tolerations:
      - {key: nvidia.com/gpu, operator: Exists}
  completionMode: Indexed
---
apiVersion: batch/v1
kind: Job
metadata: {name: train, namespace: t2}
spec:
  parallelism: 1
  completions: 1
  template:
    metadata:
      labels: {app: train, simulated.headrace.dev/run-for: 1h}
      annotations: {}
    spec:
      containers:
      - name: c
        image: x
        resources:
          requests: {cpu: '3', memory: 10Gi}
          limits: {nvidia.com/gpu: 1}
      restartPolicy: Never
      tolerations:
      - {key: nvidia.com/gpu, operator: Exists}
  backoffLimit: 0
  completionMode: Indexed
