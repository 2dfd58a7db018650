provider: simulated
clusterName: prod
image: {repository: registry.example.com/headrace}
# These match deploy/strimzi/kafka.yaml.
kafka:
  broker: kafka://headrace-kafka-bootstrap:9093
  caSecret: headrace-cluster-ca-cert
  mechanism: SCRAM-SHA-512
  username: headrace-prod
  passwordSecret: headrace-prod
settings:
  featureGates: {NodeRepair: true}
