---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodeclaims.karpenter.sh
spec:
  group: karpenter.sh
  scope: Cluster
  names:
    kind: NodeClaim
    listKind: NodeClaimList
    singular: nodeclaim
    plural: nodeclaims
    categories:
    - karpenter
    - nap
  versions:
  - name: v1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Type
      type: string
      jsonPath: .metadata.labels.node\.kubernetes\.io/instance-type
    - name: Capacity
      type: string
      jsonPath: .metadata.labels.karpenter\.sh/capacity-type
    - name: Zone
      type: string
      jsonPath: .metadata.labels.topology\.kubernetes\.io/zone
    - name: Node
      type: string
      jsonPath: .status.nodeName
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: ImageID
      type: string
      jsonPath: .status.imageID
      priority: 1
    - name: ID
      type: string
      jsonPath: .status.providerID
      priority: 1
    - name: NodePool
      type: string
      jsonPath: .metadata.labels.karpenter\.sh/nodepool
      priority: 1
    - name: NodeClass
      type: string
      jsonPath: .spec.nodeClassRef.name
      priority: 1
    - name: Drifted
      type: string
      jsonPath: .status.conditions[?(@.type=="Drifted")].status
      priority: 1
    schema:
      openAPIV3Schema:
        description: One machine, from the request for it until its termination.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            type: object
            properties:
              requirements:
                type: array
                items:
                  type: object
                  properties:
                    key:
                      type: string
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]$
                      maxLength: 316
                      x-kubernetes-validations:
                      - rule: self != 'kubernetes.io/hostname'
                        message: the label kubernetes.io/hostname is restricted
                      - rule: self in ['karpenter.sh/capacity-type', 'karpenter.sh/nodepool'] || !('.' + self.find('^[^/]*')).endsWith('.karpenter.sh')
                        message: the label domain karpenter.sh is restricted
                      - rule: self in ['karpenter.k8s.aws/capacity-reservation-id', 'karpenter.k8s.aws/capacity-reservation-interruptible',
                          'karpenter.k8s.aws/capacity-reservation-type', 'karpenter.k8s.aws/ec2nodeclass', 'karpenter.k8s.aws/instance-accelerator-count',
                          'karpenter.k8s.aws/instance-accelerator-manufacturer', 'karpenter.k8s.aws/instance-accelerator-name',
                          'karpenter.k8s.aws/instance-capability-flex', 'karpenter.k8s.aws/instance-category', 'karpenter.k8s.aws/instance-cpu',
                          'karpenter.k8s.aws/instance-cpu-manufacturer', 'karpenter.k8s.aws/instance-cpu-sustained-clock-speed-mhz',
                          'karpenter.k8s.aws/instance-ebs-bandwidth', 'karpenter.k8s.aws/instance-encryption-in-transit-supported',
                          'karpenter.k8s.aws/instance-family', 'karpenter.k8s.aws/instance-generation', 'karpenter.k8s.aws/instance-gpu-count',
                          'karpenter.k8s.aws/instance-gpu-manufacturer', 'karpenter.k8s.aws/instance-gpu-memory', 'karpenter.k8s.aws/instance-gpu-name',
                          'karpenter.k8s.aws/instance-hypervisor', 'karpenter.k8s.aws/instance-local-nvme', 'karpenter.k8s.aws/instance-memory',
                          'karpenter.k8s.aws/instance-network-bandwidth', 'karpenter.k8s.aws/instance-size', 'karpenter.k8s.aws/instance-tenancy',
                          'karpenter.k8s.aws/nitro-sandbox', 'karpenter.k8s.aws/placement-group-id', 'karpenter.k8s.aws/placement-group-partition']
                          || !('.' + self.find('^[^/]*')).endsWith('.karpenter.k8s.aws')
                        message: the label domain karpenter.k8s.aws is restricted
                      - rule: self in ['karpenter.azure.com/aksnodeclass', 'karpenter.azure.com/placement-scope', 'karpenter.azure.com/sku-cpu',
                          'karpenter.azure.com/sku-family', 'karpenter.azure.com/sku-gpu-count', 'karpenter.azure.com/sku-gpu-manufacturer',
                          'karpenter.azure.com/sku-gpu-name', 'karpenter.azure.com/sku-memory', 'karpenter.azure.com/sku-name',
                          'karpenter.azure.com/sku-networking-accelerated', 'karpenter.azure.com/sku-series', 'karpenter.azure.com/sku-storage-ephemeralos-maxsize',
                          'karpenter.azure.com/sku-storage-premium-capable', 'karpenter.azure.com/sku-storage-ultra-ssd',
                          'karpenter.azure.com/sku-version'] || !('.' + self.find('^[^/]*')).endsWith('.karpenter.azure.com')
                        message: the label domain karpenter.azure.com is restricted
                    operator:
                      type: string
                      enum:
                      - In
                      - NotIn
                      - Exists
                      - DoesNotExist
                      - Gt
                      - Lt
                      - Gte
                      - Lte
                    values:
                      type: array
                      items:
                        type: string
                    minValues:
                      type: integer
                      format: int64
                      minimum: 1
                      maximum: 50
                  required:
                  - key
                  - operator
                maxItems: 100
                x-kubernetes-validations:
                - rule: self.all(r, r.operator != 'In' || (has(r.values) && r.values.size() > 0))
                  message: operator In needs a value
                - rule: self.all(r, !(r.operator in ['Gt', 'Lt', 'Gte', 'Lte']) || (has(r.values) && r.values.size() == 1
                    && int(r.values[0]) >= 0))
                  message: operators Gt, Lt, Gte and Lte need exactly one integer that is not negative
                - rule: self.all(r, r.operator != 'In' || !has(r.minValues) || (has(r.values) && r.values.size() >= r.minValues))
                  message: operator In needs at least minValues values
              nodeClassRef:
                type: object
                properties:
                  group:
                    type: string
                    pattern: ^[^/]+$
                  kind:
                    type: string
                    minLength: 1
                  name:
                    type: string
                    minLength: 1
                required:
                - group
                - kind
                - name
                x-kubernetes-validations:
                - rule: self.group == oldSelf.group && self.kind == oldSelf.kind
                  message: group and kind cannot be changed
              taints:
                type: array
                items:
                  type: object
                  properties:
                    key:
                      type: string
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]$
                    value:
                      type: string
                    effect:
                      type: string
                      enum:
                      - NoSchedule
                      - PreferNoSchedule
                      - NoExecute
                    timeAdded:
                      type: string
                      format: date-time
                  required:
                  - key
                  - effect
              startupTaints:
                type: array
                items:
                  type: object
                  properties:
                    key:
                      type: string
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]$
                    value:
                      type: string
                    effect:
                      type: string
                      enum:
                      - NoSchedule
                      - PreferNoSchedule
                      - NoExecute
                    timeAdded:
                      type: string
                      format: date-time
                  required:
                  - key
                  - effect
              expireAfter:
                type: string
                pattern: ^(([0-9]+[smh])+|Never)$
                default: 720h
              terminationGracePeriod:
                type: string
                pattern: ^([0-9]+[smh])+$
              resources:
                type: object
                properties:
                  requests:
                    type: object
                    additionalProperties:
                      anyOf:
                      - type: integer
                      - type: string
                      pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                      x-kubernetes-int-or-string: true
            required:
            - requirements
            - nodeClassRef
            x-kubernetes-validations:
            - rule: self == oldSelf
              message: spec cannot be changed
          status:
            type: object
            properties:
              nodeName:
                type: string
              providerID:
                type: string
              imageID:
                type: string
              capacity:
                type: object
                additionalProperties:
                  anyOf:
                  - type: integer
                  - type: string
                  pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                  x-kubernetes-int-or-string: true
              allocatable:
                type: object
                additionalProperties:
                  anyOf:
                  - type: integer
                  - type: string
                  pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                  x-kubernetes-int-or-string: true
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      type: string
                    status:
                      type: string
                    reason:
                      type: string
                    message:
                      type: string
                    lastTransitionTime:
                      type: string
                      format: date-time
                    observedGeneration:
                      type: integer
                      format: int64
                  required:
                  - type
                  - status
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - type
              lastPodEventTime:
                type: string
                format: date-time
        required:
        - spec
