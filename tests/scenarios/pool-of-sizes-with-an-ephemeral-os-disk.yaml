about: A pool that needs room for an ephemeral OS disk gets the size with a local disk.
run: plan
expect:
  "nodes[].instanceType": [Standard_D4ds_v5]
---
apiVersion: karpenter.azure.com/v1beta1
kind: AKSNodeClass
metadata: {name: default}
spec: {}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: main}
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.azure.com, kind: AKSNodeClass, name: default}
      requirements:
      - {key: node.kubernetes.io/instance-type, operator: In, values: [Standard_D4s_v5, Standard_D4ds_v5]}
      - {key: karpenter.azure.com/sku-storage-ephemeralos-maxsize, operator: Gt, values: ['0']}
---
apiVersion: v1
kind: Pod
metadata: {name: app}
spec:
  containers:
  - name: app
    image: app
    resources:
      limits: {cpu: 1}
