about: A pool that names a family with slices of a GPU launches one, and the pod runs there.
run: simulate --until 5m
expect:
  "cluster[?kind=='Pod'].status.phase": [Running]
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: main}
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:
      - {key: karpenter.k8s.aws/instance-family, operator: In, values: [g6f]}
---
apiVersion: v1
kind: Pod
metadata: {name: app}
spec:
  containers:
  - name: app
    image: app
    resources:
      limits: {cpu: 1, nvidia.com/gpu: 1}
