# One small node for one pod. Set the role and the discovery tags to your cluster's; docs/guides/aws.md has the steps.
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata: {name: smoke}
spec:
  role: prod-nodes
  amiSelectorTerms: [{alias: al2023@latest}]
  subnetSelectorTerms: [{tags: {karpenter.sh/discovery: prod}}]
  securityGroupSelectorTerms: [{tags: {karpenter.sh/discovery: prod}}]
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: smoke}
spec:
  limits: {cpu: 8}
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: smoke}
      requirements:
        - {key: karpenter.k8s.aws/instance-category, operator: In, values: [c, m]}
        - {key: karpenter.sh/capacity-type, operator: In, values: [spot, on-demand]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: smoke}
spec:
  selector: {matchLabels: {app: smoke}}
  template:
    metadata: {labels: {app: smoke}}
    spec:
      nodeSelector: {karpenter.sh/nodepool: smoke}
      containers:
        - {name: pause, image: "registry.k8s.io/pause:3.10", resources: {requests: {cpu: 1}}}
