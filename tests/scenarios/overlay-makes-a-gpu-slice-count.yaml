about: An overlay that gives a slice the GPU resource makes it count in any pool.
run: plan
expect:
  "nodes[].instanceType": [g6f.large]
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: main}
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:
      - {key: karpenter.k8s.aws/instance-gpu-name, operator: In, values: [l4]}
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
---
apiVersion: karpenter.sh/v1alpha1
kind: NodeOverlay
metadata: {name: slices}
spec:
  requirements:
  - {key: karpenter.k8s.aws/instance-family, operator: In, values: [g6f]}
  capacity: {nvidia.com/gpu: 1}
