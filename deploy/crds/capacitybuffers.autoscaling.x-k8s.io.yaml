---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: capacitybuffers.autoscaling.x-k8s.io
spec:
  group: autoscaling.x-k8s.io
  scope: Namespaced
  names:
    kind: CapacityBuffer
    listKind: CapacityBufferList
    singular: capacitybuffer
    plural: capacitybuffers
    categories:
    - autoscaling
    shortNames:
    - cb
  versions:
  - name: v1beta1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Strategy
      type: string
      jsonPath: .spec.provisioningStrategy
    - name: PodTemplate
      type: string
      jsonPath: .status.podTemplateRef.name
    - name: Replicas
      type: integer
      jsonPath: .status.replicas
    - name: ConditionsType
      type: string
      jsonPath: .status.conditions[*].type
    - name: ConditionsStatus
      type: string
      jsonPath: .status.conditions[*].status
    - name: ConditionsReason
      type: string
      jsonPath: .status.conditions[*].reason
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: Room that is kept free for pods that do not exist yet.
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
              provisioningStrategy:
                type: string
                default: buffer.x-k8s.io/active-capacity
              podTemplateRef:
                type: object
                properties:
                  name:
                    type: string
                    minLength: 1
                required:
                - name
              scalableRef:
                type: object
                properties:
                  apiGroup:
                    type: string
                  kind:
                    type: string
                    minLength: 1
                  name:
                    type: string
                    minLength: 1
                required:
                - kind
                - name
              replicas:
                type: integer
                format: int64
                minimum: 0
              percentage:
                type: integer
                format: int64
                minimum: 0
              limits:
                type: object
                additionalProperties:
                  anyOf:
                  - type: integer
                  - type: string
                  pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                  x-kubernetes-int-or-string: true
            x-kubernetes-validations:
            - rule: '!(has(self.podTemplateRef) && has(self.scalableRef))'
              message: podTemplateRef and scalableRef exclude each other
            - rule: '!has(self.podTemplateRef) || has(self.replicas) || has(self.limits)'
              message: podTemplateRef needs replicas or limits
          status:
            type: object
            properties:
              replicas:
                type: integer
                format: int64
              podTemplateRef:
                type: object
                properties:
                  name:
                    type: string
                    minLength: 1
                required:
                - name
              podTemplateGeneration:
                type: integer
                format: int64
              provisioningStrategy:
                type: string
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
