about: A node that is too full for a new daemon is replaced by one that holds its pods and the daemon.
run: plan --at 2026-01-02T12:00:00Z
expect:
  "disruptions[].[remove, cause, replacements[].instanceType]":
  - [[a], DaemonDoesNotFit (default/agent-a), [m5.xlarge]]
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
        values: [m5.large, m5.xlarge, m5.2xlarge, m5.4xlarge]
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
kind: DaemonSet
metadata: {name: agent, uid: DaemonSet-agent, namespace: default}
spec:
  selector:
    matchLabels: {app: agent}
  template:
    metadata:
      labels: {app: agent}
    spec:
      containers:
      - name: app
        image: pause
        resources:
          requests: {cpu: 500m, memory: 128Mi}
---
apiVersion: v1
kind: Node
metadata:
  name: a
  uid: Node-a
  labels: {kubernetes.io/hostname: a, topology.kubernetes.io/zone: us-east-1a, failure-domain.beta.kubernetes.io/zone: us-east-1a,
    node.kubernetes.io/instance-type: m5.large, kubernetes.io/os: linux, kubernetes.io/arch: amd64, karpenter.sh/nodepool: p,
    karpenter.sh/capacity-type: on-demand, karpenter.sh/registered: 'true', karpenter.sh/initialized: 'true'}
  creationTimestamp: '2026-01-01T00:00:00Z'
spec: {providerID: 'aws:///us-east-1a/i-a'}
status:
  capacity: {cpu: 1930m, memory: 6903Mi, pods: '29', ephemeral-storage: 17Gi}
  allocatable: {cpu: 1930m, memory: 6903Mi, pods: '29', ephemeral-storage: 17Gi}
  conditions:
  - {type: Ready, status: 'True'}
---
apiVersion: v1
kind: Pod
metadata:
  name: web-0
  uid: Pod-web-0
  namespace: default
  labels: {app: web}
  ownerReferences:
  - {apiVersion: apps/v1, kind: ReplicaSet, name: web, uid: web, controller: true}
  creationTimestamp: '2026-01-01T00:10:00Z'
spec:
  containers:
  - name: app
    image: pause
    resources:
      requests: {cpu: 1800m, memory: 128Mi}
  nodeName: a
status:
  phase: Running
  conditions:
  - {type: Ready, status: 'True'}
---
apiVersion: v1
kind: Pod
metadata:
  name: agent-a
  uid: Pod-agent-a
  namespace: default
  labels: {app: agent}
  ownerReferences:
  - {apiVersion: apps/v1, kind: DaemonSet, name: agent, uid: DaemonSet-agent, controller: true}
  creationTimestamp: '2026-01-01T00:10:00Z'
spec:
  containers:
  - name: app
    image: pause
    resources:
      requests: {cpu: 500m, memory: 128Mi}
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
        - matchFields:
          - key: metadata.name
            operator: In
            values: [a]
status: {phase: Pending}
