about: A node with room for part of a group does not draw it away from the node that is starting for all of it.
run: simulate --until 10m
steps:
- {at: 10s, scale: {deployment: first, replicas: 3}}
- {at: 15s, scale: {deployment: second, replicas: 3}}
expect: {nodes: 2, launches: 2, pendingPods: 0}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: p}
spec:
  template:
    spec:
      requirements:
      - {key: node.kubernetes.io/instance-type, operator: In, values: [m5.2xlarge]}
      - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
  disruption: {consolidateAfter: 0s, budgets: [{nodes: 100%}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: first, namespace: default}
spec:
  selector: {matchLabels: {app: first}}
  template:
    metadata: {labels: {app: first}}
    spec:
      containers: [{name: app, image: pause, resources: {requests: {cpu: 1500m, memory: 128Mi}}}]
      affinity:
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {
                  app: first}}}]
  replicas: 0
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: second, namespace: default}
spec:
  selector: {matchLabels: {app: second}}
  template:
    metadata: {labels: {app: second}}
    spec:
      containers: [{name: app, image: pause, resources: {requests: {cpu: 1500m, memory: 128Mi}}}]
      affinity:
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {
                  app: second}}}]
  replicas: 0
