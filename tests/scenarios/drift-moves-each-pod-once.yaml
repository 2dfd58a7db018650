about: Evicted pods do not land on drifted nodes that are yet to go.
run: simulate --until 1h
steps:
- {at: 5m, scale: {deployment: web, replicas: 22}}
- {at: 15m, releaseImage: {}}
expect:
  evictions: 22
  pendingPods: 0
  "cluster[?kind=='Node'].spec.taints[]": []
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
        values: [m5.xlarge]
      - key: karpenter.sh/capacity-type
        operator: In
        values: [on-demand]
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
  disruption:
    consolidateAfter: 0s
    budgets:
    - {nodes: '1'}
    consolidationPolicy: WhenEmpty
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, uid: Deployment-web, namespace: default}
spec:
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
      - name: app
        image: pause
        resources:
          requests: {cpu: 900m, memory: 128Mi}
  replicas: 32
