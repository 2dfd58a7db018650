about: Replicas that share a node although they would rather not get one new node, and not one each.
run: simulate --until 1h
steps:
- {at: 5m, scale: {deployment: dns, replicas: 8}}
- {at: 20m, releaseImage: {}}
expect: {nodes: 1, launches: 2, pendingPods: 0}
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
    - {nodes: 100%}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: base, uid: Deployment-base, namespace: default}
spec:
  selector:
    matchLabels: {app: base}
  template:
    metadata:
      labels: {app: base}
    spec:
      containers:
      - name: app
        image: pause
        resources:
          requests: {cpu: 100m, memory: 128Mi}
  replicas: 1
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: dns, uid: Deployment-dns, namespace: default}
spec:
  selector:
    matchLabels: {app: dns}
  template:
    metadata:
      labels: {app: dns}
    spec:
      containers:
      - name: app
        image: pause
        resources:
          requests: {cpu: 100m, memory: 128Mi}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            podAffinityTerm:
              topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app: dns}
  replicas: 0
