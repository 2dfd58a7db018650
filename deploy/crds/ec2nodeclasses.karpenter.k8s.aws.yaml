---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: ec2nodeclasses.karpenter.k8s.aws
spec:
  group: karpenter.k8s.aws
  scope: Cluster
  names:
    kind: EC2NodeClass
    listKind: EC2NodeClassList
    singular: ec2nodeclass
    plural: ec2nodeclasses
    categories:
    - karpenter
    shortNames:
    - ec2nc
    - ec2ncs
  versions:
  - name: v1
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
    - name: Role
      type: string
      jsonPath: .spec.role
      priority: 1
    schema:
      openAPIV3Schema:
        description: The image, network, identity and disks of nodes on AWS.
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
              subnetSelectorTerms:
                type: array
                items:
                  type: object
                  properties:
                    tags:
                      type: object
                      additionalProperties:
                        type: string
                        minLength: 1
                      maxProperties: 20
                      x-kubernetes-validations:
                      - rule: self.all(key, key != '')
                        message: tag keys must not be empty
                    id:
                      type: string
                      pattern: subnet-[0-9a-z]+
                minItems: 1
                maxItems: 30
                x-kubernetes-validations:
                - rule: self.all(term, has(term.tags) || has(term.id))
                  message: each term needs tags or id
                - rule: self.exists(term, !(has(term.id) && has(term.tags)))
                  message: id excludes tags
              securityGroupSelectorTerms:
                type: array
                items:
                  type: object
                  properties:
                    tags:
                      type: object
                      additionalProperties:
                        type: string
                        minLength: 1
                      maxProperties: 20
                      x-kubernetes-validations:
                      - rule: self.all(key, key != '')
                        message: tag keys must not be empty
                    id:
                      type: string
                      pattern: sg-[0-9a-z]+
                    name:
                      type: string
                minItems: 1
                maxItems: 30
                x-kubernetes-validations:
                - rule: self.all(term, has(term.tags) || has(term.id) || has(term.name))
                  message: each term needs tags, name or id
                - rule: self.exists(term, !(has(term.id) && (has(term.tags) || has(term.name))))
                  message: id excludes tags and name
                - rule: self.exists(term, !(has(term.name) && (has(term.tags) || has(term.id))))
                  message: name excludes tags and id
              amiSelectorTerms:
                type: array
                items:
                  type: object
                  properties:
                    alias:
                      type: string
                      pattern: ^((al2|al2023|bottlerocket)@.+|windows(2019|2022|2025)@latest)$
                      maxLength: 30
                    tags:
                      type: object
                      additionalProperties:
                        type: string
                        minLength: 1
                      maxProperties: 20
                      x-kubernetes-validations:
                      - rule: self.all(key, key != '')
                        message: tag keys must not be empty
                    id:
                      type: string
                      pattern: ami-[0-9a-z]+
                    name:
                      type: string
                    owner:
                      type: string
                    ssmParameter:
                      type: string
                minItems: 1
                maxItems: 30
                x-kubernetes-validations:
                - rule: self.all(term, has(term.alias) || has(term.id) || has(term.name) || has(term.tags) || has(term.ssmParameter))
                  message: each term needs alias, id, name, tags or ssmParameter
                - rule: self.all(term, !has(term.id) || !(has(term.alias) || has(term.name) || has(term.tags) || has(term.owner)))
                  message: id excludes alias, name, tags and owner
                - rule: self.all(term, !has(term.alias) || !(has(term.name) || has(term.tags) || has(term.owner)))
                  message: alias excludes name, tags and owner
                - rule: self.size() == 1 || self.all(term, !has(term.alias))
                  message: an alias must be the only term
              amiFamily:
                type: string
                enum:
                - AL2
                - AL2023
                - Bottlerocket
                - Custom
                - Windows2019
                - Windows2022
                - Windows2025
              role:
                type: string
                minLength: 1
              instanceProfile:
                type: string
                minLength: 1
              userData:
                type: string
              tags:
                type: object
                additionalProperties:
                  type: string
                x-kubernetes-validations:
                - rule: self.all(key, key != '' && !key.startsWith('kubernetes.io/cluster') && !(key in ['eks:eks-cluster-name',
                    'karpenter.sh/nodepool', 'karpenter.sh/nodeclaim', 'karpenter.k8s.aws/ec2nodeclass']))
                  message: tag keys must not be empty, start with kubernetes.io/cluster, or be one of eks:eks-cluster-name,
                    karpenter.sh/nodepool, karpenter.sh/nodeclaim, karpenter.k8s.aws/ec2nodeclass
              kubelet:
                type: object
                properties:
                  address:
                    type: string
                  allowedUnsafeSysctls:
                    type: array
                    items:
                      type: string
                  authentication:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  authorization:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  cgroupDriver:
                    type: string
                  cgroupRoot:
                    type: string
                  cgroupsPerQOS:
                    type: boolean
                  clusterDomain:
                    type: string
                  configMapAndSecretChangeDetectionStrategy:
                    type: string
                  containerLogMaxFiles:
                    type: integer
                    format: int64
                  containerLogMaxSize:
                    type: string
                  containerLogMaxWorkers:
                    type: integer
                    format: int64
                  containerLogMonitorInterval:
                    type: string
                    pattern: ^(0|([0-9]+(\.[0-9]+)?(ns|us|ms|s|m|h))+)$
                  containerRuntimeEndpoint:
                    type: string
                  contentType:
                    type: string
                  cpuCFSQuotaPeriod:
                    type: string
                    pattern: ^(0|([0-9]+(\.[0-9]+)?(ns|us|ms|s|m|h))+)$
                  cpuManagerPolicy:
                    type: string
                  cpuManagerPolicyOptions:
                    type: object
                    additionalProperties:
                      type: string
                  cpuManagerReconcilePeriod:
                    type: string
                    pattern: ^(0|([0-9]+(\.[0-9]+)?(ns|us|ms|s|m|h))+)$
                  crashLoopBackOff:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  defaultPodSysctls:
                    type: object
                    additionalProperties:
                      type: string
                  enableContentionProfiling:
                    type: boolean
                  enableControllerAttachDetach:
                    type: boolean
                  enableDebugFlagsHandler:
                    type: boolean
                  enableDebuggingHandlers:
                    type: boolean
                  enableProfilingHandler:
                    type: boolean
                  enableServer:
                    type: boolean
                  enableSystemLogHandler:
                    type: boolean
                  enableSystemLogQuery:
                    type: boolean
                  enforceNodeAllocatable:
                    type: array
                    items:
                      type: string
                  eventBurst:
                    type: integer
                    format: int64
                  eventRecordQPS:
                    type: integer
                    format: int64
                  evictionMinimumReclaim:
                    type: object
                    additionalProperties:
                      type: string
                  evictionPressureTransitionPeriod:
                    type: string
                    pattern: ^(0|([0-9]+(\.[0-9]+)?(ns|us|ms|s|m|h))+)$
                  failCgroupV1:
                    type: boolean
                  failSwapOn:
                    type: boolean
                  featureGates:
                    type: object
                    additionalProperties:
                      type: boolean
                  fileCheckFrequency:
                    type: string
                    pattern: ^(0|([0-9]+(\.[0-9]+)?(ns|us|ms|s|m|h))+)$
                  hairpinMode:
                    type: string
                  healthzBindAddress:
                    type: string
                  healthzPort:
                    type: integer
                    format: int64
                  httpCheckFrequency:
                    type: string
                    pattern: ^(0|([0-9]+(\.[0-9]+)?(ns|us|ms|s|m|h))+)$
                  imageMaximumGCAge:
                    type: string
                    pattern: ^(0|([0-9]+(\.[0-9]+)?(ns|us|ms|s|m|h))+)$
                  imageMinimumGCAge:
                    type: string
                    pattern: ^(0|([0-9]+(\.[0-9]+)?(ns|us|ms|s|m|h))+)$
                  imagePullCredentialsVerificationPolicy:
                    type: string
                  imageServiceEndpoint:
                    type: string
                  iptablesDropBit:
                    type: integer
                    format: int64
                  iptablesMasqueradeBit:
                    type: integer
                    format: int64
                  kernelMemcgNotification:
                    type: boolean
                  kubeAPIBurst:
                    type: integer
                    format: int64
                  kubeAPIQPS:
                    type: integer
                    format: int64
                  kubeletCgroups:
                    type: string
                  kubeReservedCgroup:
                    type: string
                  localStorageCapacityIsolation:
                    type: boolean
                  logging:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  makeIPTablesUtilChains:
                    type: boolean
                  maxOpenFiles:
                    type: integer
                    format: int64
                  maxParallelImagePulls:
                    type: integer
                    format: int64
                  memoryManagerPolicy:
                    type: string
                  memoryReservationPolicy:
                    type: string
                  memorySwap:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  memoryThrottlingFactor:
                    type: number
                  mergeDefaultEvictionSettings:
                    type: boolean
                  nodeLeaseDurationSeconds:
                    type: integer
                    format: int64
                  nodeStatusMaxImages:
                    type: integer
                    format: int64
                  nodeStatusReportFrequency:
                    type: string
                    pattern: ^(0|([0-9]+(\.[0-9]+)?(ns|us|ms|s|m|h))+)$
                  nodeStatusUpdateFrequency:
                    type: string
                    pattern: ^(0|([0-9]+(\.[0-9]+)?(ns|us|ms|s|m|h))+)$
                  oomScoreAdj:
                    type: integer
                    format: int64
                  podCIDR:
                    type: string
                  podLogsDir:
                    type: string
                  podPidsLimit:
                    type: integer
                    format: int64
                  port:
                    type: integer
                    format: int64
                  preloadedImagesVerificationAllowlist:
                    type: array
                    items:
                      type: string
                  protectKernelDefaults:
                    type: boolean
                  providerID:
                    type: string
                  qosReserved:
                    type: object
                    additionalProperties:
                      type: string
                  readOnlyPort:
                    type: integer
                    format: int64
                  registerNode:
                    type: boolean
                  registryBurst:
                    type: integer
                    format: int64
                  registryPullQPS:
                    type: integer
                    format: int64
                  reservedMemory:
                    type: array
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                  reservedSystemCPUs:
                    type: string
                  resolvConf:
                    type: string
                  rotateCertificates:
                    type: boolean
                  runOnce:
                    type: boolean
                  runtimeRequestTimeout:
                    type: string
                    pattern: ^(0|([0-9]+(\.[0-9]+)?(ns|us|ms|s|m|h))+)$
                  seccompDefault:
                    type: boolean
                  serializeImagePulls:
                    type: boolean
                  serverTLSBootstrap:
                    type: boolean
                  showHiddenMetricsForVersion:
                    type: string
                  shutdownGracePeriod:
                    type: string
                    pattern: ^(0|([0-9]+(\.[0-9]+)?(ns|us|ms|s|m|h))+)$
                  shutdownGracePeriodByPodPriority:
                    type: array
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                  shutdownGracePeriodCriticalPods:
                    type: string
                    pattern: ^(0|([0-9]+(\.[0-9]+)?(ns|us|ms|s|m|h))+)$
                  singleProcessOOMKill:
                    type: boolean
                  staticPodPath:
                    type: string
                  staticPodURL:
                    type: string
                  staticPodURLHeader:
                    type: object
                    additionalProperties:
                      type: array
                      items:
                        type: string
                  streamingConnectionIdleTimeout:
                    type: string
                    pattern: ^(0|([0-9]+(\.[0-9]+)?(ns|us|ms|s|m|h))+)$
                  syncFrequency:
                    type: string
                    pattern: ^(0|([0-9]+(\.[0-9]+)?(ns|us|ms|s|m|h))+)$
                  systemCgroups:
                    type: string
                  systemReservedCgroup:
                    type: string
                  tlsCertFile:
                    type: string
                  tlsCipherSuites:
                    type: array
                    items:
                      type: string
                  tlsCurvePreferences:
                    type: array
                    items:
                      type: integer
                      format: int64
                  tlsMinVersion:
                    type: string
                  tlsPrivateKeyFile:
                    type: string
                  topologyManagerPolicy:
                    type: string
                  topologyManagerPolicyOptions:
                    type: object
                    additionalProperties:
                      type: string
                  topologyManagerScope:
                    type: string
                  tracing:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  userNamespaces:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  volumePluginDir:
                    type: string
                  volumeStatsAggPeriod:
                    type: string
                    pattern: ^(0|([0-9]+(\.[0-9]+)?(ns|us|ms|s|m|h))+)$
                  clusterDNS:
                    type: array
                    items:
                      type: string
                  maxPods:
                    anyOf:
                    - type: integer
                    - type: string
                    x-kubernetes-int-or-string: true
                    minimum: 0
                  podsPerCore:
                    type: integer
                    format: int64
                    minimum: 0
                  kubeReserved:
                    type: object
                    additionalProperties:
                      type: string
                      pattern: ^[^-]
                    x-kubernetes-validations:
                    - rule: self.all(key, key in ['cpu', 'memory', 'ephemeral-storage', 'pid'])
                      message: keys must be among cpu, memory, ephemeral-storage, pid
                  systemReserved:
                    type: object
                    additionalProperties:
                      type: string
                      pattern: ^[^-]
                    x-kubernetes-validations:
                    - rule: self.all(key, key in ['cpu', 'memory', 'ephemeral-storage', 'pid'])
                      message: keys must be among cpu, memory, ephemeral-storage, pid
                  evictionHard:
                    type: object
                    additionalProperties:
                      type: string
                      pattern: ^(([0-9]{1,2}(\.[0-9]{1,2})?|100(\.0{1,2})?)%|\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?)$
                    x-kubernetes-validations:
                    - rule: self.all(key, key in ['memory.available', 'nodefs.available', 'nodefs.inodesFree', 'imagefs.available',
                        'imagefs.inodesFree', 'pid.available'])
                      message: keys must be among memory.available, nodefs.available, nodefs.inodesFree, imagefs.available,
                        imagefs.inodesFree, pid.available
                  evictionSoft:
                    type: object
                    additionalProperties:
                      type: string
                      pattern: ^(([0-9]{1,2}(\.[0-9]{1,2})?|100(\.0{1,2})?)%|\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?)$
                    x-kubernetes-validations:
                    - rule: self.all(key, key in ['memory.available', 'nodefs.available', 'nodefs.inodesFree', 'imagefs.available',
                        'imagefs.inodesFree', 'pid.available'])
                      message: keys must be among memory.available, nodefs.available, nodefs.inodesFree, imagefs.available,
                        imagefs.inodesFree, pid.available
                  evictionSoftGracePeriod:
                    type: object
                    additionalProperties:
                      type: string
                    x-kubernetes-validations:
                    - rule: self.all(key, key in ['memory.available', 'nodefs.available', 'nodefs.inodesFree', 'imagefs.available',
                        'imagefs.inodesFree', 'pid.available'])
                      message: keys must be among memory.available, nodefs.available, nodefs.inodesFree, imagefs.available,
                        imagefs.inodesFree, pid.available
                  evictionMaxPodGracePeriod:
                    type: integer
                    format: int64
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
                  cpuCFSQuota:
                    type: boolean
                x-kubernetes-validations:
                - rule: '!has(self.imageGCHighThresholdPercent) || !has(self.imageGCLowThresholdPercent) || self.imageGCHighThresholdPercent
                    > self.imageGCLowThresholdPercent'
                  message: imageGCHighThresholdPercent must be above imageGCLowThresholdPercent
                - rule: '!has(self.evictionSoft) || self.evictionSoft.all(key, has(self.evictionSoftGracePeriod) && key in
                    self.evictionSoftGracePeriod)'
                  message: each evictionSoft signal needs an evictionSoftGracePeriod
                - rule: '!has(self.evictionSoftGracePeriod) || self.evictionSoftGracePeriod.all(key, has(self.evictionSoft)
                    && key in self.evictionSoft)'
                  message: each evictionSoftGracePeriod signal needs an evictionSoft threshold
              blockDeviceMappings:
                type: array
                items:
                  type: object
                  properties:
                    deviceName:
                      type: string
                    ebs:
                      type: object
                      properties:
                        volumeSize:
                          type: string
                          pattern: ^(([1-9][0-9]{0,3}|[1-4][0-9]{4}|5[0-8][0-9]{3}|59000)Gi|([1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-3][0-9]{3}|64000)G|([1-9]|[1-4][0-9]|5[0-8])Ti|([1-9]|[1-5][0-9]|6[0-4])T)$
                        volumeType:
                          type: string
                          enum:
                          - gp2
                          - gp3
                          - io1
                          - io2
                          - sc1
                          - st1
                          - standard
                        iops:
                          type: integer
                          format: int64
                        throughput:
                          type: integer
                          format: int64
                        encrypted:
                          type: boolean
                        kmsKeyID:
                          type: string
                        deleteOnTermination:
                          type: boolean
                        snapshotID:
                          type: string
                        volumeInitializationRate:
                          type: integer
                          format: int64
                          minimum: 100
                          maximum: 300
                      x-kubernetes-validations:
                      - rule: has(self.volumeSize) || has(self.snapshotID)
                        message: set volumeSize or snapshotID
                      - rule: '!has(self.volumeInitializationRate) || (has(self.snapshotID) && self.snapshotID != '''')'
                        message: volumeInitializationRate needs snapshotID
                    rootVolume:
                      type: boolean
                maxItems: 50
                x-kubernetes-validations:
                - rule: self.filter(disk, has(disk.rootVolume) && disk.rootVolume).size() <= 1
                  message: only one mapping can be rootVolume
              instanceStorePolicy:
                type: string
                enum:
                - RAID0
              detailedMonitoring:
                type: boolean
              metadataOptions:
                type: object
                properties:
                  httpEndpoint:
                    type: string
                    enum:
                    - disabled
                    - enabled
                    default: enabled
                  httpProtocolIPv6:
                    type: string
                    enum:
                    - disabled
                    - enabled
                    default: disabled
                  httpPutResponseHopLimit:
                    type: integer
                    format: int64
                    minimum: 1
                    maximum: 64
                    default: 1
                  httpTokens:
                    type: string
                    enum:
                    - optional
                    - required
                    default: required
                default:
                  httpEndpoint: enabled
                  httpProtocolIPv6: disabled
                  httpPutResponseHopLimit: 1
                  httpTokens: required
              context:
                type: string
              associatePublicIPAddress:
                type: boolean
              ipPrefixCount:
                type: integer
                format: int64
                minimum: 0
              cpuOptions:
                type: object
                properties:
                  nestedVirtualization:
                    type: string
                    enum:
                    - disabled
                    - enabled
              connectionTracking:
                type: object
                properties:
                  tcpEstablishedTimeout:
                    type: integer
                    format: int64
                    minimum: 60
                    maximum: 432000
                  udpStreamTimeout:
                    type: integer
                    format: int64
                    minimum: 60
                    maximum: 180
                  udpTimeout:
                    type: integer
                    format: int64
                    minimum: 30
                    maximum: 60
                x-kubernetes-validations:
                - rule: has(self.tcpEstablishedTimeout) || has(self.udpStreamTimeout) || has(self.udpTimeout)
                  message: set at least one timeout
              networkInterfaces:
                type: array
                items:
                  type: object
                  properties:
                    networkCardIndex:
                      type: integer
                      format: int64
                      minimum: 0
                    deviceIndex:
                      type: integer
                      format: int64
                      minimum: 0
                    interfaceType:
                      type: string
                      enum:
                      - efa-only
                      - interface
                  required:
                  - networkCardIndex
                  - deviceIndex
                  - interfaceType
                maxItems: 150
                x-kubernetes-validations:
                - rule: self.size() == 0 || self.exists(n, n.networkCardIndex == 0 && n.deviceIndex == 0 && n.interfaceType
                    == 'interface')
                  message: card 0, device 0 must be listed with interfaceType interface
                - rule: self.all(n, self.exists_one(m, m.networkCardIndex == n.networkCardIndex && (m.deviceIndex == n.deviceIndex
                    || (m.interfaceType == 'efa-only' && n.interfaceType == 'efa-only'))))
                  message: a card can list each device index once, and one efa-only interface
              capacityReservationSelectorTerms:
                type: array
                items:
                  type: object
                  properties:
                    tags:
                      type: object
                      additionalProperties:
                        type: string
                        minLength: 1
                      maxProperties: 20
                      x-kubernetes-validations:
                      - rule: self.all(key, key != '')
                        message: tag keys must not be empty
                    id:
                      type: string
                      pattern: ^cr-[0-9a-z]+$
                    ownerID:
                      type: string
                      pattern: ^[0-9]{12}$
                    instanceMatchCriteria:
                      type: string
                      enum:
                      - open
                      - targeted
                maxItems: 30
                x-kubernetes-validations:
                - rule: self.all(term, has(term.id) || has(term.tags) || has(term.instanceMatchCriteria))
                  message: each term needs id, tags or instanceMatchCriteria
                - rule: self.size() == 0 || self.exists(term, !(has(term.id) && (has(term.tags) || has(term.ownerID) || has(term.instanceMatchCriteria))))
                  message: id excludes the other fields
              placementGroupSelector:
                type: object
                properties:
                  name:
                    type: string
                    minLength: 1
                  id:
                    type: string
                    pattern: ^pg-[0-9a-z]+$
                x-kubernetes-validations:
                - rule: has(self.name) != has(self.id)
                  message: set exactly one of name and id
            required:
            - subnetSelectorTerms
            - securityGroupSelectorTerms
            - amiSelectorTerms
            x-kubernetes-validations:
            - rule: has(self.role) != has(self.instanceProfile)
              message: set exactly one of role and instanceProfile
            - rule: has(self.amiFamily) || self.amiSelectorTerms.exists(term, has(term.alias))
              message: set amiFamily or use an alias
            - rule: '!has(self.amiFamily) || self.amiFamily == ''Custom'' || self.amiSelectorTerms.all(term, !has(term.alias)
                || term.alias.startsWith(self.amiFamily.lowerAscii() + ''@''))'
              message: amiFamily must be the alias's family or Custom
          status:
            type: object
            properties:
              subnets:
                type: array
                items:
                  type: object
                  properties:
                    id:
                      type: string
                    zone:
                      type: string
                    zoneID:
                      type: string
                  required:
                  - id
                  - zone
              securityGroups:
                type: array
                items:
                  type: object
                  properties:
                    id:
                      type: string
                    name:
                      type: string
                  required:
                  - id
              amis:
                type: array
                items:
                  type: object
                  properties:
                    id:
                      type: string
                    name:
                      type: string
                    deprecated:
                      type: boolean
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
              instanceProfile:
                type: string
              capacityReservations:
                type: array
                items:
                  type: object
                  properties:
                    id:
                      type: string
                      pattern: ^cr-[0-9a-z]+$
                    availabilityZone:
                      type: string
                    instanceType:
                      type: string
                    instanceMatchCriteria:
                      type: string
                      enum:
                      - open
                      - targeted
                    ownerID:
                      type: string
                      pattern: ^[0-9]{12}$
                    endTime:
                      type: string
                      format: date-time
                    reservationType:
                      type: string
                      enum:
                      - capacity-block
                      - default
                      default: default
                    interruptible:
                      type: boolean
                    state:
                      type: string
                      enum:
                      - active
                      - expiring
                      default: active
                  required:
                  - id
                  - availabilityZone
                  - instanceType
                  - instanceMatchCriteria
                  - ownerID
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
