---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodepools.karpenter.sh
spec:
  group: karpenter.sh
  scope: Cluster
  names:
    kind: NodePool
    listKind: NodePoolList
    singular: nodepool
    plural: nodepools
    categories:
    - karpenter
    - nap
  versions:
  - name: v1
    served: true
    storage: true
    subresources:
      status: {}
      scale:
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.nodes
    additionalPrinterColumns:
    - name: NodeClass
      type: string
      jsonPath: .spec.template.spec.nodeClassRef.name
    - name: Nodes
      type: string
      jsonPath: .status.nodes
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Weight
      type: integer
      jsonPath: .spec.weight
      priority: 1
    - name: CPU
      type: string
      jsonPath: .status.resources.cpu
      priority: 1
    - name: Memory
      type: string
      jsonPath: .status.resources.memory
      priority: 1
    schema:
      openAPIV3Schema:
        description: Which nodes may be launched, and when they may be disrupted.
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
              template:
                type: object
                properties:
                  metadata:
                    type: object
                    properties:
                      labels:
                        type: object
                        additionalProperties:
                          type: string
                          pattern: ^(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])?$
                          maxLength: 63
                        maxProperties: 100
                        x-kubernetes-validations:
                        - rule: self.all(key, key != 'kubernetes.io/hostname')
                          message: the label kubernetes.io/hostname is restricted
                        - rule: self.all(key, key != 'karpenter.sh/nodepool')
                          message: the label karpenter.sh/nodepool is restricted
                        - rule: self.all(key, key in ['karpenter.sh/capacity-type', 'karpenter.sh/nodepool'] || !('.' + key.find('^[^/]*')).endsWith('.karpenter.sh'))
                          message: the label domain karpenter.sh is restricted
                        - rule: self.all(key, key in ['karpenter.k8s.aws/capacity-reservation-id', 'karpenter.k8s.aws/capacity-reservation-interruptible',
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
                            || !('.' + key.find('^[^/]*')).endsWith('.karpenter.k8s.aws'))
                          message: the label domain karpenter.k8s.aws is restricted
                        - rule: self.all(key, key in ['karpenter.azure.com/aksnodeclass', 'karpenter.azure.com/placement-scope',
                            'karpenter.azure.com/sku-cpu', 'karpenter.azure.com/sku-family', 'karpenter.azure.com/sku-gpu-count',
                            'karpenter.azure.com/sku-gpu-manufacturer', 'karpenter.azure.com/sku-gpu-name', 'karpenter.azure.com/sku-memory',
                            'karpenter.azure.com/sku-name', 'karpenter.azure.com/sku-networking-accelerated', 'karpenter.azure.com/sku-series',
                            'karpenter.azure.com/sku-storage-ephemeralos-maxsize', 'karpenter.azure.com/sku-storage-premium-capable',
                            'karpenter.azure.com/sku-storage-ultra-ssd', 'karpenter.azure.com/sku-version'] || !('.' + key.find('^[^/]*')).endsWith('.karpenter.azure.com'))
                          message: the label domain karpenter.azure.com is restricted
                      annotations:
                        type: object
                        additionalProperties:
                          type: string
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
                              - rule: self != 'karpenter.sh/nodepool'
                                message: the label karpenter.sh/nodepool is restricted
                              - rule: self in ['karpenter.sh/capacity-type', 'karpenter.sh/nodepool'] || !('.' + self.find('^[^/]*')).endsWith('.karpenter.sh')
                                message: the label domain karpenter.sh is restricted
                              - rule: self in ['karpenter.k8s.aws/capacity-reservation-id', 'karpenter.k8s.aws/capacity-reservation-interruptible',
                                  'karpenter.k8s.aws/capacity-reservation-type', 'karpenter.k8s.aws/ec2nodeclass', 'karpenter.k8s.aws/instance-accelerator-count',
                                  'karpenter.k8s.aws/instance-accelerator-manufacturer', 'karpenter.k8s.aws/instance-accelerator-name',
                                  'karpenter.k8s.aws/instance-capability-flex', 'karpenter.k8s.aws/instance-category', 'karpenter.k8s.aws/instance-cpu',
                                  'karpenter.k8s.aws/instance-cpu-manufacturer', 'karpenter.k8s.aws/instance-cpu-sustained-clock-speed-mhz',
                                  'karpenter.k8s.aws/instance-ebs-bandwidth', 'karpenter.k8s.aws/instance-encryption-in-transit-supported',
                                  'karpenter.k8s.aws/instance-family', 'karpenter.k8s.aws/instance-generation', 'karpenter.k8s.aws/instance-gpu-count',
                                  'karpenter.k8s.aws/instance-gpu-manufacturer', 'karpenter.k8s.aws/instance-gpu-memory',
                                  'karpenter.k8s.aws/instance-gpu-name', 'karpenter.k8s.aws/instance-hypervisor', 'karpenter.k8s.aws/instance-local-nvme',
                                  'karpenter.k8s.aws/instance-memory', 'karpenter.k8s.aws/instance-network-bandwidth', 'karpenter.k8s.aws/instance-size',
                                  'karpenter.k8s.aws/instance-tenancy', 'karpenter.k8s.aws/nitro-sandbox', 'karpenter.k8s.aws/placement-group-id',
                                  'karpenter.k8s.aws/placement-group-partition'] || !('.' + self.find('^[^/]*')).endsWith('.karpenter.k8s.aws')
                                message: the label domain karpenter.k8s.aws is restricted
                              - rule: self in ['karpenter.azure.com/aksnodeclass', 'karpenter.azure.com/placement-scope',
                                  'karpenter.azure.com/sku-cpu', 'karpenter.azure.com/sku-family', 'karpenter.azure.com/sku-gpu-count',
                                  'karpenter.azure.com/sku-gpu-manufacturer', 'karpenter.azure.com/sku-gpu-name', 'karpenter.azure.com/sku-memory',
                                  'karpenter.azure.com/sku-name', 'karpenter.azure.com/sku-networking-accelerated', 'karpenter.azure.com/sku-series',
                                  'karpenter.azure.com/sku-storage-ephemeralos-maxsize', 'karpenter.azure.com/sku-storage-premium-capable',
                                  'karpenter.azure.com/sku-storage-ultra-ssd', 'karpenter.azure.com/sku-version'] || !('.'
                                  + self.find('^[^/]*')).endsWith('.karpenter.azure.com')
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
                        - rule: self.all(r, !(r.operator in ['Gt', 'Lt', 'Gte', 'Lte']) || (has(r.values) && r.values.size()
                            == 1 && int(r.values[0]) >= 0))
                          message: operators Gt, Lt, Gte and Lte need exactly one integer that is not negative
                        - rule: self.all(r, r.operator != 'In' || !has(r.minValues) || (has(r.values) && r.values.size() >=
                            r.minValues))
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
                    required:
                    - requirements
                    - nodeClassRef
                required:
                - spec
              disruption:
                type: object
                properties:
                  consolidationPolicy:
                    type: string
                    enum:
                    - WhenEmpty
                    - WhenEmptyOrUnderutilized
                    - Balanced
                    default: WhenEmptyOrUnderutilized
                  consolidateAfter:
                    type: string
                    pattern: ^(([0-9]+[smh])+|Never)$
                    default: 0s
                  budgets:
                    type: array
                    items:
                      type: object
                      properties:
                        nodes:
                          type: string
                          pattern: ^([0-9]+|[0-9]{1,2}%|100%)$
                          default: 10%
                        reasons:
                          type: array
                          items:
                            type: string
                            enum:
                            - Underutilized
                            - Empty
                            - Drifted
                          maxItems: 50
                          x-kubernetes-list-type: set
                        schedule:
                          type: string
                          pattern: ^(@annually|@yearly|@monthly|@weekly|@daily|@midnight|@hourly|\s*\S+(\s+\S+){4,}\s*)$
                        duration:
                          type: string
                          pattern: ^([0-9]+h|[0-9]+m|[0-9]+h[0-9]+m)(0s)?$
                    maxItems: 50
                    x-kubernetes-validations:
                    - rule: self.all(budget, has(budget.schedule) == has(budget.duration))
                      message: schedule and duration go together
                    default:
                    - nodes: 10%
                default:
                  consolidationPolicy: WhenEmptyOrUnderutilized
                  consolidateAfter: 0s
                  budgets:
                  - nodes: 10%
              limits:
                type: object
                additionalProperties:
                  anyOf:
                  - type: integer
                  - type: string
                  pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                  x-kubernetes-int-or-string: true
              weight:
                type: integer
                format: int64
                minimum: 1
                maximum: 100
              replicas:
                type: integer
                format: int64
                minimum: 0
            required:
            - template
            x-kubernetes-validations:
            - rule: has(self.replicas) == has(oldSelf.replicas)
              message: replicas cannot be added to or removed from an existing pool
            - rule: '!(has(self.replicas) && has(self.weight))'
              message: a pool with replicas takes no weight
            - rule: '!(has(self.replicas) && has(self.limits)) || self.limits.size() == (''nodes'' in self.limits ? 1 : 0)'
              message: a pool with replicas can limit only nodes
          status:
            type: object
            properties:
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
              nodeClassObservedGeneration:
                type: integer
                format: int64
              nodes:
                type: integer
                format: int64
                default: 0
              resources:
                type: object
                additionalProperties:
                  anyOf:
                  - type: integer
                  - type: string
                  pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                  x-kubernetes-int-or-string: true
        required:
        - spec
