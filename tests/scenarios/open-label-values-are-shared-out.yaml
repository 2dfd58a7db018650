about: The values of a label that the pool leaves open are dealt evenly to its nodes.
run: simulate --until 5m
expect: {'sort(cluster[?kind==''Node''].metadata.labels.slot)': ['1', '1', '2', '2', '3', '3']}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: p}
spec:
  template:
    spec:
      requirements:
      - {key: node.kubernetes.io/instance-type, operator: In, values: [m5.large]}
      - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
      - {key: slot, operator: In, values: ['1', '2', '3']}
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
  disruption: {consolidateAfter: 0s, budgets: [{nodes: 100%}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: default}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers: [{name: app, image: pause, resources: {requests: {cpu: 1500m, memory: 128Mi}}}]
  replicas: 6
