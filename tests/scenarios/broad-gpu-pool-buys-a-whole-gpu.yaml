about: A pool that does not name them never gives a GPU pod the cheaper slice of a GPU.
run: plan
expect:
  "nodes[].instanceType": [g6.xlarge]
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
