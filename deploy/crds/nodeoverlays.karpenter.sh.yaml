---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodeoverlays.karpenter.sh
spec:
  group: karpenter.sh
  scope: Cluster
  names:
    kind: NodeOverlay
    listKind: NodeOverlayList
    singular: nodeoverlay
    plural: nodeoverlays
    categories:
    - karpenter
    shortNames:
    - overlays
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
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
    schema:
      openAPIV3Schema:
        description: Changes the price of matching instance types, or adds to their capacity.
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
                - rule: self.all(r, r.operator != 'NotIn' || (has(r.values) && r.values.size() > 0))
                  message: operator NotIn needs a value
              price:
                type: string
                pattern: ^[0-9]+(\.[0-9]+)?$
              priceAdjustment:
                type: string
                pattern: ^([+-][0-9]*\.?[0-9]+|\+[0-9]*\.?[0-9]+%|-[0-9]{1,2}(\.[0-9]+)?%|-100%)$
              capacity:
                type: object
                additionalProperties:
                  anyOf:
                  - type: integer
                  - type: string
                  pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                  x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - rule: '[''cpu'', ''memory'', ''ephemeral-storage'', ''pods''].all(name, !(name in self))'
                  message: an overlay can add only extended resources
              weight:
                type: integer
                format: int64
                minimum: 1
                maximum: 10000
            required:
            - requirements
            x-kubernetes-validations:
            - rule: '!(has(self.price) && has(self.priceAdjustment))'
              message: price and priceAdjustment exclude each other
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
        required:
        - spec
