---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: aksnodeclasses.karpenter.azure.com
spec:
  group: karpenter.azure.com
  scope: Cluster
  names:
    kind: AKSNodeClass
    listKind: AKSNodeClassList
    singular: aksnodeclass
    plural: aksnodeclasses
    categories:
    - karpenter
    - nap
    shortNames:
    - aksnc
    - aksncs
  versions:
  - name: v1beta1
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
    - name: ImageFamily
      type: string
      jsonPath: .spec.imageFamily
      priority: 1
    schema:
      openAPIV3Schema:
        description: The image, network and disk of nodes on Azure.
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
              vnetSubnetID:
                type: string
                pattern: (?i)^/subscriptions/[^/]+/resourceGroups/[a-z0-9_().-]{0,89}[a-z0-9_()-]/providers/Microsoft\.Network/virtualNetworks/[^/]+/subnets/[^/]+$
              osDiskSizeGB:
                type: integer
                format: int64
                minimum: 30
                maximum: 2048
                default: 128
              imageFamily:
                type: string
                enum:
                - AzureLinux
                - Ubuntu
                - Ubuntu2204
                - Ubuntu2404
                default: Ubuntu
              fipsMode:
                type: string
                enum:
                - Disabled
                - FIPS
              tags:
                type: object
                additionalProperties:
                  type: string
                x-kubernetes-validations:
                - rule: self.all(key, size(key) <= 512)
                  message: tag keys hold at most 512 characters, and none of < > % & ? \
                - rule: self.all(key, !key.matches('[<>%&?]'))
                  message: tag keys hold at most 512 characters, and none of < > % & ? \
                - rule: self.all(key, !key.contains('\\'))
                  message: tag keys hold at most 512 characters, and none of < > % & ? \
                - rule: self.all(key, size(self[key]) <= 256)
                  message: tag values hold at most 256 characters
              kubelet:
                type: object
                properties:
                  cpuManagerPolicy:
                    type: string
                    enum:
                    - none
                    - static
                    default: none
                  cpuCFSQuota:
                    type: boolean
                    default: true
                  cpuCFSQuotaPeriod:
                    type: string
                    default: 100ms
                  imageGCHighThresholdPercent:
                    type: integer
                    format: int64
                    minimum: 0
                    maximum: 100
                  imageGCLowThresholdPercent:
                    type: integer
                    format: int64
                    minimum: 0
                    maximum: 100
                  topologyManagerPolicy:
                    type: string
                    enum:
                    - best-effort
                    - none
                    - restricted
                    - single-numa-node
                    default: none
                  allowedUnsafeSysctls:
                    type: array
                    items:
                      type: string
                  containerLogMaxSize:
                    type: string
                    pattern: ^\d+(E|P|T|G|M|K|Ei|Pi|Ti|Gi|Mi|Ki)$
                    default: 50Mi
                  containerLogMaxFiles:
                    type: integer
                    format: int64
                    minimum: 2
                    default: 5
                  podPidsLimit:
                    type: integer
                    format: int64
                  failSwapOn:
                    type: boolean
                x-kubernetes-validations:
                - rule: '!has(self.imageGCHighThresholdPercent) || !has(self.imageGCLowThresholdPercent) || self.imageGCHighThresholdPercent
                    > self.imageGCLowThresholdPercent'
                  message: imageGCHighThresholdPercent must be greater than imageGCLowThresholdPercent
              maxPods:
                type: integer
                format: int64
                minimum: 10
                maximum: 250
              security:
                type: object
                properties:
                  encryptionAtHost:
                    type: boolean
                  trustedLaunch:
                    type: object
                    properties:
                      vtpm:
                        type: boolean
                      secureBoot:
                        type: boolean
              gpu:
                type: object
                properties:
                  mode:
                    type: string
                    enum:
                    - Driver
                    - None
                    default: Driver
              artifactStreaming:
                type: object
                properties:
                  enabled:
                    type: boolean
              localDNS:
                type: object
                properties:
                  mode:
                    type: string
                    enum:
                    - Disabled
                    - Preferred
                    - Required
                  vnetDNSOverrides:
                    type: array
                    items:
                      type: object
                      properties:
                        zone:
                          type: string
                          pattern: ^(\.|[A-Za-z0-9]([A-Za-z0-9_-]{0,61}[A-Za-z0-9])?(\.[A-Za-z0-9]([A-Za-z0-9_-]{0,61}[A-Za-z0-9])?)*\.?)$
                          minLength: 1
                          maxLength: 254
                        queryLogging:
                          type: string
                          enum:
                          - Error
                          - Log
                        protocol:
                          type: string
                          enum:
                          - ForceTCP
                          - PreferUDP
                        forwardDestination:
                          type: string
                          enum:
                          - ClusterCoreDNS
                          - VnetDNS
                        forwardPolicy:
                          type: string
                          enum:
                          - Random
                          - RoundRobin
                          - Sequential
                        maxConcurrent:
                          type: integer
                          format: int64
                          minimum: 0
                        cacheDuration:
                          type: string
                          pattern: ^([0-9]+(s|m|h))+$
                        serveStaleDuration:
                          type: string
                          pattern: ^([0-9]+(s|m|h))+$
                        serveStale:
                          type: string
                          enum:
                          - Disable
                          - Immediate
                          - Verify
                      required:
                      - zone
                      - queryLogging
                      - protocol
                      - forwardDestination
                      - forwardPolicy
                      - maxConcurrent
                      - cacheDuration
                      - serveStaleDuration
                      - serveStale
                      x-kubernetes-validations:
                      - rule: '!self.zone.endsWith(''cluster.local'') || self.forwardDestination != ''VnetDNS'''
                        message: names under cluster.local cannot go to VnetDNS
                      - rule: self.serveStale != 'Verify' || self.protocol != 'ForceTCP'
                        message: serveStale Verify does not work with protocol ForceTCP
                    maxItems: 100
                    x-kubernetes-list-type: map
                    x-kubernetes-list-map-keys:
                    - zone
                    x-kubernetes-validations:
                    - rule: self.exists(o, o.zone == '.') && self.exists(o, o.zone == 'cluster.local')
                      message: the zones '.' and 'cluster.local' are both needed
                    - rule: self.all(o, o.zone.endsWith('cluster.local') || o.forwardDestination != 'ClusterCoreDNS')
                      message: in vnetDNSOverrides, only names under cluster.local can go to ClusterCoreDNS
                  kubeDNSOverrides:
                    type: array
                    items:
                      type: object
                      properties:
                        zone:
                          type: string
                          pattern: ^(\.|[A-Za-z0-9]([A-Za-z0-9_-]{0,61}[A-Za-z0-9])?(\.[A-Za-z0-9]([A-Za-z0-9_-]{0,61}[A-Za-z0-9])?)*\.?)$
                          minLength: 1
                          maxLength: 254
                        queryLogging:
                          type: string
                          enum:
                          - Error
                          - Log
                        protocol:
                          type: string
                          enum:
                          - ForceTCP
                          - PreferUDP
                        forwardDestination:
                          type: string
                          enum:
                          - ClusterCoreDNS
                          - VnetDNS
                        forwardPolicy:
                          type: string
                          enum:
                          - Random
                          - RoundRobin
                          - Sequential
                        maxConcurrent:
                          type: integer
                          format: int64
                          minimum: 0
                        cacheDuration:
                          type: string
                          pattern: ^([0-9]+(s|m|h))+$
                        serveStaleDuration:
                          type: string
                          pattern: ^([0-9]+(s|m|h))+$
                        serveStale:
                          type: string
                          enum:
                          - Disable
                          - Immediate
                          - Verify
                      required:
                      - zone
                      - queryLogging
                      - protocol
                      - forwardDestination
                      - forwardPolicy
                      - maxConcurrent
                      - cacheDuration
                      - serveStaleDuration
                      - serveStale
                      x-kubernetes-validations:
                      - rule: '!self.zone.endsWith(''cluster.local'') || self.forwardDestination != ''VnetDNS'''
                        message: names under cluster.local cannot go to VnetDNS
                      - rule: self.serveStale != 'Verify' || self.protocol != 'ForceTCP'
                        message: serveStale Verify does not work with protocol ForceTCP
                    maxItems: 100
                    x-kubernetes-list-type: map
                    x-kubernetes-list-map-keys:
                    - zone
                    x-kubernetes-validations:
                    - rule: self.exists(o, o.zone == '.') && self.exists(o, o.zone == 'cluster.local')
                      message: the zones '.' and 'cluster.local' are both needed
                required:
                - mode
                - vnetDNSOverrides
                - kubeDNSOverrides
              linuxOSConfig:
                type: object
                properties:
                  swapFileSize:
                    type: string
                    pattern: ^\d+(E|P|T|G|M|K|Ei|Pi|Ti|Gi|Mi|Ki)$
                  sysctls:
                    type: object
                    properties:
                      fsAioMaxNr:
                        type: integer
                        format: int64
                        minimum: 65536
                        maximum: 6553500
                      fsFileMax:
                        type: integer
                        format: int64
                        minimum: 8192
                        maximum: 12000500
                      fsInotifyMaxUserWatches:
                        type: integer
                        format: int64
                        minimum: 781250
                        maximum: 2097152
                      fsNrOpen:
                        type: integer
                        format: int64
                        minimum: 8192
                        maximum: 20000500
                      kernelThreadsMax:
                        type: integer
                        format: int64
                        minimum: 20
                        maximum: 513785
                      netCoreNetdevMaxBacklog:
                        type: integer
                        format: int64
                        minimum: 1000
                        maximum: 3240000
                      netCoreOptmemMax:
                        type: integer
                        format: int64
                        minimum: 20480
                        maximum: 4194304
                      netCoreRmemDefault:
                        type: integer
                        format: int64
                        minimum: 212992
                        maximum: 134217728
                      netCoreRmemMax:
                        type: integer
                        format: int64
                        minimum: 212992
                        maximum: 134217728
                      netCoreSomaxconn:
                        type: integer
                        format: int64
                        minimum: 4096
                        maximum: 3240000
                      netCoreWmemDefault:
                        type: integer
                        format: int64
                        minimum: 212992
                        maximum: 134217728
                      netCoreWmemMax:
                        type: integer
                        format: int64
                        minimum: 212992
                        maximum: 134217728
                      netIPv4IPLocalPortRange:
                        type: string
                        pattern: ^\d+ \d+$
                        maxLength: 32
                      netIPv4NeighDefaultGcThresh1:
                        type: integer
                        format: int64
                        minimum: 128
                        maximum: 80000
                      netIPv4NeighDefaultGcThresh2:
                        type: integer
                        format: int64
                        minimum: 512
                        maximum: 90000
                      netIPv4NeighDefaultGcThresh3:
                        type: integer
                        format: int64
                        minimum: 1024
                        maximum: 100000
                      netIPv4TCPFinTimeout:
                        type: integer
                        format: int64
                        minimum: 5
                        maximum: 120
                      netIPv4TCPKeepaliveIntvl:
                        type: integer
                        format: int64
                        minimum: 10
                        maximum: 90
                      netIPv4TCPKeepaliveProbes:
                        type: integer
                        format: int64
                        minimum: 1
                        maximum: 15
                      netIPv4TCPKeepaliveTime:
                        type: integer
                        format: int64
                        minimum: 30
                        maximum: 432000
                      netIPv4TCPMaxSynBacklog:
                        type: integer
                        format: int64
                        minimum: 128
                        maximum: 3240000
                      netIPv4TCPMaxTwBuckets:
                        type: integer
                        format: int64
                        minimum: 8000
                        maximum: 1440000
                      netIPv4TCPTwReuse:
                        type: boolean
                      netNetfilterNfConntrackBuckets:
                        type: integer
                        format: int64
                        minimum: 65536
                        maximum: 524288
                      netNetfilterNfConntrackMax:
                        type: integer
                        format: int64
                        minimum: 131072
                        maximum: 2097152
                      vmMaxMapCount:
                        type: integer
                        format: int64
                        minimum: 65530
                        maximum: 262144
                      vmSwappiness:
                        type: integer
                        format: int64
                        minimum: 0
                        maximum: 100
                      vmVfsCachePressure:
                        type: integer
                        format: int64
                        minimum: 0
                        maximum: 100
                    x-kubernetes-validations:
                    - rule: '!has(self.netCoreRmemDefault) || !has(self.netCoreRmemMax) || self.netCoreRmemDefault <= self.netCoreRmemMax'
                      message: netCoreRmemDefault must not exceed netCoreRmemMax
                    - rule: '!has(self.netCoreWmemDefault) || !has(self.netCoreWmemMax) || self.netCoreWmemDefault <= self.netCoreWmemMax'
                      message: netCoreWmemDefault must not exceed netCoreWmemMax
                    - rule: '!has(self.netIPv4NeighDefaultGcThresh1) || !has(self.netIPv4NeighDefaultGcThresh2) || self.netIPv4NeighDefaultGcThresh1
                        <= self.netIPv4NeighDefaultGcThresh2'
                      message: netIPv4NeighDefaultGcThresh1 must not exceed netIPv4NeighDefaultGcThresh2
                    - rule: '!has(self.netIPv4NeighDefaultGcThresh2) || !has(self.netIPv4NeighDefaultGcThresh3) || self.netIPv4NeighDefaultGcThresh2
                        <= self.netIPv4NeighDefaultGcThresh3'
                      message: netIPv4NeighDefaultGcThresh2 must not exceed netIPv4NeighDefaultGcThresh3
                    - rule: '!has(self.netIPv4IPLocalPortRange) || (int(self.netIPv4IPLocalPortRange.split('' '')[0]) >= 1024
                        && int(self.netIPv4IPLocalPortRange.split('' '')[0]) <= 60999 && int(self.netIPv4IPLocalPortRange.split(''
                        '')[1]) >= 32768 && int(self.netIPv4IPLocalPortRange.split('' '')[1]) <= 65535 && int(self.netIPv4IPLocalPortRange.split(''
                        '')[0]) <= int(self.netIPv4IPLocalPortRange.split('' '')[1]))'
                      message: netIPv4IPLocalPortRange must start in 1024-60999 and end in 32768-65535, at or after its start
                  transparentHugePageEnabled:
                    type: string
                    enum:
                    - always
                    - madvise
                    - never
                  transparentHugePageDefrag:
                    type: string
                    enum:
                    - always
                    - defer
                    - defer+madvise
                    - madvise
                    - never
            x-kubernetes-validations:
            - rule: '!(has(self.fipsMode) && self.fipsMode == ''FIPS'' && self.imageFamily == ''Ubuntu2404'')'
              message: Ubuntu2404 has no FIPS image
            - rule: '!(has(self.fipsMode) && self.fipsMode == ''FIPS'' && self.imageFamily == ''Ubuntu2204'') || (has(self.security)
                && has(self.security.trustedLaunch) && ((has(self.security.trustedLaunch.vtpm) && self.security.trustedLaunch.vtpm)
                || (has(self.security.trustedLaunch.secureBoot) && self.security.trustedLaunch.secureBoot)))'
              message: FIPS on Ubuntu2204 needs trusted launch
            - rule: '!(has(self.fipsMode) && self.fipsMode == ''FIPS'' && self.imageFamily == ''AzureLinux'' && (has(self.security)
                && has(self.security.trustedLaunch) && ((has(self.security.trustedLaunch.vtpm) && self.security.trustedLaunch.vtpm)
                || (has(self.security.trustedLaunch.secureBoot) && self.security.trustedLaunch.secureBoot))))'
              message: AzureLinux has no image with both FIPS and trusted launch
            - rule: '!(has(self.linuxOSConfig) && has(self.linuxOSConfig.swapFileSize)) || (has(self.kubelet) && has(self.kubelet.failSwapOn)
                && !self.kubelet.failSwapOn)'
              message: a swap file needs kubelet.failSwapOn set to false
            default:
              osDiskSizeGB: 128
              imageFamily: Ubuntu
          status:
            type: object
            properties:
              images:
                type: array
                items:
                  type: object
                  properties:
                    id:
                      type: string
                    requirements:
                      type: array
                      items:
                        type: object
                        properties:
                          key:
                            type: string
                          operator:
                            type: string
                          values:
                            type: array
                            items:
                              type: string
                        required:
                        - key
                        - operator
                  required:
                  - id
                  - requirements
              kubernetesVersion:
                type: string
              localDNSState:
                type: string
                enum:
                - Disabled
                - Enabled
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
  - name: v1alpha2
    served: true
    storage: false
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: ImageFamily
      type: string
      jsonPath: .spec.imageFamily
      priority: 1
    schema:
      openAPIV3Schema:
        description: The image, network and disk of nodes on Azure.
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
              vnetSubnetID:
                type: string
                pattern: (?i)^/subscriptions/[^/]+/resourceGroups/[a-z0-9_().-]{0,89}[a-z0-9_()-]/providers/Microsoft\.Network/virtualNetworks/[^/]+/subnets/[^/]+$
              osDiskSizeGB:
                type: integer
                format: int64
                minimum: 30
                maximum: 2048
                default: 128
              imageFamily:
                type: string
                enum:
                - AzureLinux
                - Ubuntu
                - Ubuntu2204
                - Ubuntu2404
                default: Ubuntu
              fipsMode:
                type: string
                enum:
                - Disabled
                - FIPS
              tags:
                type: object
                additionalProperties:
                  type: string
                x-kubernetes-validations:
                - rule: self.all(key, size(key) <= 512)
                  message: tag keys hold at most 512 characters, and none of < > % & ? \
                - rule: self.all(key, !key.matches('[<>%&?]'))
                  message: tag keys hold at most 512 characters, and none of < > % & ? \
                - rule: self.all(key, !key.contains('\\'))
                  message: tag keys hold at most 512 characters, and none of < > % & ? \
                - rule: self.all(key, size(self[key]) <= 256)
                  message: tag values hold at most 256 characters
              kubelet:
                type: object
                properties:
                  cpuManagerPolicy:
                    type: string
                    enum:
                    - none
                    - static
                    default: none
                  cpuCFSQuota:
                    type: boolean
                    default: true
                  cpuCFSQuotaPeriod:
                    type: string
                    default: 100ms
                  imageGCHighThresholdPercent:
                    type: integer
                    format: int64
                    minimum: 0
                    maximum: 100
                  imageGCLowThresholdPercent:
                    type: integer
                    format: int64
                    minimum: 0
                    maximum: 100
                  topologyManagerPolicy:
                    type: string
                    enum:
                    - best-effort
                    - none
                    - restricted
                    - single-numa-node
                    default: none
                  allowedUnsafeSysctls:
                    type: array
                    items:
                      type: string
                  containerLogMaxSize:
                    type: string
                    pattern: ^\d+(E|P|T|G|M|K|Ei|Pi|Ti|Gi|Mi|Ki)$
                    default: 50Mi
                  containerLogMaxFiles:
                    type: integer
                    format: int64
                    minimum: 2
                    default: 5
                  podPidsLimit:
                    type: integer
                    format: int64
                  failSwapOn:
                    type: boolean
                x-kubernetes-validations:
                - rule: '!has(self.imageGCHighThresholdPercent) || !has(self.imageGCLowThresholdPercent) || self.imageGCHighThresholdPercent
                    > self.imageGCLowThresholdPercent'
                  message: imageGCHighThresholdPercent must be greater than imageGCLowThresholdPercent
              maxPods:
                type: integer
                format: int64
                minimum: 10
                maximum: 250
              security:
                type: object
                properties:
                  encryptionAtHost:
                    type: boolean
                  trustedLaunch:
                    type: object
                    properties:
                      vtpm:
                        type: boolean
                      secureBoot:
                        type: boolean
              gpu:
                type: object
                properties:
                  mode:
                    type: string
                    enum:
                    - Driver
                    - None
                    default: Driver
              artifactStreaming:
                type: object
                properties:
                  enabled:
                    type: boolean
              localDNS:
                type: object
                properties:
                  mode:
                    type: string
                    enum:
                    - Disabled
                    - Preferred
                    - Required
                  vnetDNSOverrides:
                    type: array
                    items:
                      type: object
                      properties:
                        zone:
                          type: string
                          pattern: ^(\.|[A-Za-z0-9]([A-Za-z0-9_-]{0,61}[A-Za-z0-9])?(\.[A-Za-z0-9]([A-Za-z0-9_-]{0,61}[A-Za-z0-9])?)*\.?)$
                          minLength: 1
                          maxLength: 254
                        queryLogging:
                          type: string
                          enum:
                          - Error
                          - Log
                        protocol:
                          type: string
                          enum:
                          - ForceTCP
                          - PreferUDP
                        forwardDestination:
                          type: string
                          enum:
                          - ClusterCoreDNS
                          - VnetDNS
                        forwardPolicy:
                          type: string
                          enum:
                          - Random
                          - RoundRobin
                          - Sequential
                        maxConcurrent:
                          type: integer
                          format: int64
                          minimum: 0
                        cacheDuration:
                          type: string
                          pattern: ^([0-9]+(s|m|h))+$
                        serveStaleDuration:
                          type: string
                          pattern: ^([0-9]+(s|m|h))+$
                        serveStale:
                          type: string
                          enum:
                          - Disable
                          - Immediate
                          - Verify
                      required:
                      - zone
                      - queryLogging
                      - protocol
                      - forwardDestination
                      - forwardPolicy
                      - maxConcurrent
                      - cacheDuration
                      - serveStaleDuration
                      - serveStale
                      x-kubernetes-validations:
                      - rule: '!self.zone.endsWith(''cluster.local'') || self.forwardDestination != ''VnetDNS'''
                        message: names under cluster.local cannot go to VnetDNS
                      - rule: self.serveStale != 'Verify' || self.protocol != 'ForceTCP'
                        message: serveStale Verify does not work with protocol ForceTCP
                    maxItems: 100
                    x-kubernetes-list-type: map
                    x-kubernetes-list-map-keys:
                    - zone
                    x-kubernetes-validations:
                    - rule: self.exists(o, o.zone == '.') && self.exists(o, o.zone == 'cluster.local')
                      message: the zones '.' and 'cluster.local' are both needed
                    - rule: self.all(o, o.zone.endsWith('cluster.local') || o.forwardDestination != 'ClusterCoreDNS')
                      message: in vnetDNSOverrides, only names under cluster.local can go to ClusterCoreDNS
                  kubeDNSOverrides:
                    type: array
                    items:
                      type: object
                      properties:
                        zone:
                          type: string
                          pattern: ^(\.|[A-Za-z0-9]([A-Za-z0-9_-]{0,61}[A-Za-z0-9])?(\.[A-Za-z0-9]([A-Za-z0-9_-]{0,61}[A-Za-z0-9])?)*\.?)$
                          minLength: 1
                          maxLength: 254
                        queryLogging:
                          type: string
                          enum:
                          - Error
                          - Log
                        protocol:
                          type: string
                          enum:
                          - ForceTCP
                          - PreferUDP
                        forwardDestination:
                          type: string
                          enum:
                          - ClusterCoreDNS
                          - VnetDNS
                        forwardPolicy:
                          type: string
                          enum:
                          - Random
                          - RoundRobin
                          - Sequential
                        maxConcurrent:
                          type: integer
                          format: int64
                          minimum: 0
                        cacheDuration:
                          type: string
                          pattern: ^([0-9]+(s|m|h))+$
                        serveStaleDuration:
                          type: string
                          pattern: ^([0-9]+(s|m|h))+$
                        serveStale:
                          type: string
                          enum:
                          - Disable
                          - Immediate
                          - Verify
                      required:
                      - zone
                      - queryLogging
                      - protocol
                      - forwardDestination
                      - forwardPolicy
                      - maxConcurrent
                      - cacheDuration
                      - serveStaleDuration
                      - serveStale
                      x-kubernetes-validations:
                      - rule: '!self.zone.endsWith(''cluster.local'') || self.forwardDestination != ''VnetDNS'''
                        message: names under cluster.local cannot go to VnetDNS
                      - rule: self.serveStale != 'Verify' || self.protocol != 'ForceTCP'
                        message: serveStale Verify does not work with protocol ForceTCP
                    maxItems: 100
                    x-kubernetes-list-type: map
                    x-kubernetes-list-map-keys:
                    - zone
                    x-kubernetes-validations:
                    - rule: self.exists(o, o.zone == '.') && self.exists(o, o.zone == 'cluster.local')
                      message: the zones '.' and 'cluster.local' are both needed
                required:
                - mode
                - vnetDNSOverrides
                - kubeDNSOverrides
              linuxOSConfig:
                type: object
                properties:
                  swapFileSize:
                    type: string
                    pattern: ^\d+(E|P|T|G|M|K|Ei|Pi|Ti|Gi|Mi|Ki)$
                  sysctls:
                    type: object
                    properties:
                      fsAioMaxNr:
                        type: integer
                        format: int64
                        minimum: 65536
                        maximum: 6553500
                      fsFileMax:
                        type: integer
                        format: int64
                        minimum: 8192
                        maximum: 12000500
                      fsInotifyMaxUserWatches:
                        type: integer
                        format: int64
                        minimum: 781250
                        maximum: 2097152
                      fsNrOpen:
                        type: integer
                        format: int64
                        minimum: 8192
                        maximum: 20000500
                      kernelThreadsMax:
                        type: integer
                        format: int64
                        minimum: 20
                        maximum: 513785
                      netCoreNetdevMaxBacklog:
                        type: integer
                        format: int64
                        minimum: 1000
                        maximum: 3240000
                      netCoreOptmemMax:
                        type: integer
                        format: int64
                        minimum: 20480
                        maximum: 4194304
                      netCoreRmemDefault:
                        type: integer
                        format: int64
                        minimum: 212992
                        maximum: 134217728
                      netCoreRmemMax:
                        type: integer
                        format: int64
                        minimum: 212992
                        maximum: 134217728
                      netCoreSomaxconn:
                        type: integer
                        format: int64
                        minimum: 4096
                        maximum: 3240000
                      netCoreWmemDefault:
                        type: integer
                        format: int64
                        minimum: 212992
                        maximum: 134217728
                      netCoreWmemMax:
                        type: integer
                        format: int64
                        minimum: 212992
                        maximum: 134217728
                      netIPv4IPLocalPortRange:
                        type: string
                        pattern: ^\d+ \d+$
                        maxLength: 32
                      netIPv4NeighDefaultGcThresh1:
                        type: integer
                        format: int64
                        minimum: 128
                        maximum: 80000
                      netIPv4NeighDefaultGcThresh2:
                        type: integer
                        format: int64
                        minimum: 512
                        maximum: 90000
                      netIPv4NeighDefaultGcThresh3:
                        type: integer
                        format: int64
                        minimum: 1024
                        maximum: 100000
                      netIPv4TCPFinTimeout:
                        type: integer
                        format: int64
                        minimum: 5
                        maximum: 120
                      netIPv4TCPKeepaliveIntvl:
                        type: integer
                        format: int64
                        minimum: 10
                        maximum: 90
                      netIPv4TCPKeepaliveProbes:
                        type: integer
                        format: int64
                        minimum: 1
                        maximum: 15
                      netIPv4TCPKeepaliveTime:
                        type: integer
                        format: int64
                        minimum: 30
                        maximum: 432000
                      netIPv4TCPMaxSynBacklog:
                        type: integer
                        format: int64
                        minimum: 128
                        maximum: 3240000
                      netIPv4TCPMaxTwBuckets:
                        type: integer
                        format: int64
                        minimum: 8000
                        maximum: 1440000
                      netIPv4TCPTwReuse:
                        type: boolean
                      netNetfilterNfConntrackBuckets:
                        type: integer
                        format: int64
                        minimum: 65536
                        maximum: 524288
                      netNetfilterNfConntrackMax:
                        type: integer
                        format: int64
                        minimum: 131072
                        maximum: 2097152
                      vmMaxMapCount:
                        type: integer
                        format: int64
                        minimum: 65530
                        maximum: 262144
                      vmSwappiness:
                        type: integer
                        format: int64
                        minimum: 0
                        maximum: 100
                      vmVfsCachePressure:
                        type: integer
                        format: int64
                        minimum: 0
                        maximum: 100
                    x-kubernetes-validations:
                    - rule: '!has(self.netCoreRmemDefault) || !has(self.netCoreRmemMax) || self.netCoreRmemDefault <= self.netCoreRmemMax'
                      message: netCoreRmemDefault must not exceed netCoreRmemMax
                    - rule: '!has(self.netCoreWmemDefault) || !has(self.netCoreWmemMax) || self.netCoreWmemDefault <= self.netCoreWmemMax'
                      message: netCoreWmemDefault must not exceed netCoreWmemMax
                    - rule: '!has(self.netIPv4NeighDefaultGcThresh1) || !has(self.netIPv4NeighDefaultGcThresh2) || self.netIPv4NeighDefaultGcThresh1
                        <= self.netIPv4NeighDefaultGcThresh2'
                      message: netIPv4NeighDefaultGcThresh1 must not exceed netIPv4NeighDefaultGcThresh2
                    - rule: '!has(self.netIPv4NeighDefaultGcThresh2) || !has(self.netIPv4NeighDefaultGcThresh3) || self.netIPv4NeighDefaultGcThresh2
                        <= self.netIPv4NeighDefaultGcThresh3'
                      message: netIPv4NeighDefaultGcThresh2 must not exceed netIPv4NeighDefaultGcThresh3
                    - rule: '!has(self.netIPv4IPLocalPortRange) || (int(self.netIPv4IPLocalPortRange.split('' '')[0]) >= 1024
                        && int(self.netIPv4IPLocalPortRange.split('' '')[0]) <= 60999 && int(self.netIPv4IPLocalPortRange.split(''
                        '')[1]) >= 32768 && int(self.netIPv4IPLocalPortRange.split('' '')[1]) <= 65535 && int(self.netIPv4IPLocalPortRange.split(''
                        '')[0]) <= int(self.netIPv4IPLocalPortRange.split('' '')[1]))'
                      message: netIPv4IPLocalPortRange must start in 1024-60999 and end in 32768-65535, at or after its start
                  transparentHugePageEnabled:
                    type: string
                    enum:
                    - always
                    - madvise
                    - never
                  transparentHugePageDefrag:
                    type: string
                    enum:
                    - always
                    - defer
                    - defer+madvise
                    - madvise
                    - never
            x-kubernetes-validations:
            - rule: '!(has(self.fipsMode) && self.fipsMode == ''FIPS'' && self.imageFamily == ''Ubuntu2404'')'
              message: Ubuntu2404 has no FIPS image
            - rule: '!(has(self.fipsMode) && self.fipsMode == ''FIPS'' && self.imageFamily == ''Ubuntu2204'') || (has(self.security)
                && has(self.security.trustedLaunch) && ((has(self.security.trustedLaunch.vtpm) && self.security.trustedLaunch.vtpm)
                || (has(self.security.trustedLaunch.secureBoot) && self.security.trustedLaunch.secureBoot)))'
              message: FIPS on Ubuntu2204 needs trusted launch
            - rule: '!(has(self.fipsMode) && self.fipsMode == ''FIPS'' && self.imageFamily == ''AzureLinux'' && (has(self.security)
                && has(self.security.trustedLaunch) && ((has(self.security.trustedLaunch.vtpm) && self.security.trustedLaunch.vtpm)
                || (has(self.security.trustedLaunch.secureBoot) && self.security.trustedLaunch.secureBoot))))'
              message: AzureLinux has no image with both FIPS and trusted launch
            - rule: '!(has(self.linuxOSConfig) && has(self.linuxOSConfig.swapFileSize)) || (has(self.kubelet) && has(self.kubelet.failSwapOn)
                && !self.kubelet.failSwapOn)'
              message: a swap file needs kubelet.failSwapOn set to false
            default:
              osDiskSizeGB: 128
              imageFamily: Ubuntu
          status:
            type: object
            properties:
              images:
                type: array
                items:
                  type: object
                  properties:
                    id:
                      type: string
                    requirements:
                      type: array
                      items:
                        type: object
                        properties:
                          key:
                            type: string
                          operator:
                            type: string
                          values:
                            type: array
                            items:
                              type: string
                        required:
                        - key
                        - operator
                  required:
                  - id
                  - requirements
              kubernetesVersion:
                type: string
              localDNSState:
                type: string
                enum:
                - Disabled
                - Enabled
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
    deprecated: true
    deprecationWarning: use karpenter.azure.com/v1beta1
