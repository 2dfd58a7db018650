about: A pod with admin access to a GPU shares it with the pod that has it.
run: plan --at 2026-01-02T12:00:00Z
expect: {nodes: [], existing: [{name: a, pods: [default/monitor-0]}]}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: p}
spec:
  template:
    spec:
      requirements:
      - {key: node.kubernetes.io/instance-type, operator: In, values: [g5.xlarge]}
      - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
  disruption: {consolidateAfter: 0s, budgets: [{nodes: 100%}]}
---
apiVersion: v1
kind: Namespace
metadata: {name: default, labels: {resource.kubernetes.io/admin-access: 'true'}}
spec: {}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: gpus}
spec: {selectors: [{cel: {expression: device.driver == 'gpu.nvidia.com'}}]}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: one, namespace: default}
spec: {spec: {devices: {requests: [{name: gpu, exactly: {deviceClassName: gpus}}]}}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: watch, namespace: default}
spec:
  spec:
    devices:
      requests: [{name: gpu, exactly: {deviceClassName: gpus, allocationMode: All, adminAccess: true}}]
---
apiVersion: v1
kind: Node
metadata:
  name: a
  labels:
    kubernetes.io/hostname: a
    topology.kubernetes.io/zone: us-east-1a
    node.kubernetes.io/instance-type: g5.xlarge
    kubernetes.io/os: linux
    kubernetes.io/arch: amd64
    karpenter.sh/nodepool: p
    karpenter.sh/capacity-type: on-demand
    karpenter.sh/registered: 'true'
    karpenter.sh/initialized: 'true'
  creationTimestamp: '2026-01-01T00:00:00Z'
spec: {providerID: 'aws:///us-east-1a/i-a'}
status:
  capacity: {cpu: 3920m, memory: 14162Mi, pods: '58', ephemeral-storage: 17Gi}
  allocatable: {cpu: 3920m, memory: 14162Mi, pods: '58', ephemeral-storage: 17Gi}
  conditions: [{type: Ready, status: 'True'}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: a-gpus}
spec:
  driver: gpu.nvidia.com
  nodeName: a
  pool: {name: a, generation: 1, resourceSliceCount: 1}
  devices: [{name: gpu-0}]
---
apiVersion: v1
kind: Pod
metadata:
  name: train-0
  uid: Pod-train-0
  namespace: default
  labels: {app: train}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: train, uid: train, controller: true}]
  creationTimestamp: '2026-01-01T00:10:00Z'
spec:
  containers: [{name: app, image: pause, resources: {requests: {cpu: 500m, memory: 128Mi}}}]
  resourceClaims: [{name: gpu, resourceClaimTemplateName: one}]
  nodeName: a
status: {phase: Running, conditions: [{type: Ready, status: 'True'}]}
---
apiVersion: v1
kind: Pod
metadata:
  name: monitor-0
  uid: Pod-monitor-0
  namespace: default
  labels: {app: monitor}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: monitor, uid: monitor, controller: true}]
  creationTimestamp: '2026-01-01T00:10:00Z'
spec:
  containers: [{name: app, image: pause, resources: {requests: {cpu: 100m, memory: 128Mi}}}]
  resourceClaims: [{name: gpu, resourceClaimTemplateName: watch}]
status: {phase: Pending}
