# An API and its database on Azure. The pool replaces one node at a time.
apiVersion: karpenter.azure.com/v1beta1
kind: AKSNodeClass
metadata: {name: default}
spec:
  imageFamily: AzureLinux
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: general}
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.azure.com, kind: AKSNodeClass, name: default}
      requirements:
        - {key: kubernetes.io/arch, operator: In, values: [amd64]}
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
        - {key: karpenter.azure.com/sku-family, operator: In, values: [D, E]}
        - {key: karpenter.azure.com/sku-cpu, operator: In, values: ["4", "8"]}
  disruption:
    consolidateAfter: 5m
    budgets: [{nodes: "1"}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: api}
spec:
  replicas: 24
  selector: {matchLabels: {app: api}}
  template:
    metadata:
      labels: {app: api, simulated.headrace.dev/start-after: 20s}
    spec:
      containers:
        - name: api
          image: registry.k8s.io/pause:3.10
          resources: {requests: {cpu: 750m, memory: 2Gi}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  replicas: 3
  serviceName: db
  selector: {matchLabels: {app: db}}
  template:
    metadata:
      labels: {app: db, simulated.headrace.dev/start-after: 1m}
    spec:
      containers:
        - name: db
          image: registry.k8s.io/pause:3.10
          resources: {requests: {cpu: "2", memory: 8Gi}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 100Gi}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: db}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app: db}}
