about: A pod whose StorageClass names its zone by the CSI driver's key runs on the node that was bought for it.
run: simulate --until 5m
expect:
  pendingPods: 0
  cluster[?kind=='Node'].metadata.labels."topology.ebs.csi.aws.com/zone": [us-east-1b]
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: p}
spec:
  template:
    spec:
      requirements: [{key: node.kubernetes.io/instance-type, operator: In, values: [m5.large]}]
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: disks}
provisioner: ebs.csi.aws.com
volumeBindingMode: WaitForFirstConsumer
allowedTopologies: [{matchLabelExpressions: [{key: topology.ebs.csi.aws.com/zone, values: [us-east-1b]}]}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      containers: [{name: app, image: pause, resources: {requests: {cpu: '1'}}}]
  volumeClaimTemplates: [{metadata: {name: data}, spec: {storageClassName: disks}}]
