about: A pool whose NodeClaims a policy refuses is set aside at once, and a pool of lower weight takes its pods.
run: simulate --until 3m
steps:
- {at: 0s, refuse: {write: nodeClaim, pool: first}}
- {at: 1m, scale: {deployment: web, replicas: 1}}
expect:
  pendingPods: 0
  "pendingSeconds.p99 < `60`": true
  "log[?reason=='set_aside'].pools": [[first]]
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: first}
spec:
  weight: 10
  template: {spec: {requirements: [], nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}}}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: second}
spec:
  template: {spec: {requirements: [], nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 0
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {containers: [{name: app, image: pause, resources: {requests: {cpu: "1"}}}]}
