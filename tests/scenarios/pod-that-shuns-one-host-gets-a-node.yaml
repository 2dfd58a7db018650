about: Any new node suits a pod that only avoids one hostname.
run: plan --at 2026-01-02T12:00:00Z
expect: {'nodes[].instanceType': [m5.large], unschedulable: []}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: p}
spec:
  template:
    spec:
      requirements:
      - key: node.kubernetes.io/instance-type
        operator: In
        values: [m5.large, m5.xlarge, m5.2xlarge, m5.4xlarge]
      - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
  disruption: {consolidateAfter: 0s, budgets: [{nodes: 100%}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: retry, namespace: default}
spec:
  selector: {matchLabels: {app: retry}}
  template:
    metadata: {labels: {app: retry}}
    spec:
      containers: [{name: app, image: pause, resources: {requests: {cpu: '1', memory: 128Mi}}}]
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - {matchExpressions: [{key: kubernetes.io/hostname, operator: NotIn, values: [bad-node]}]}
  replicas: 1
