provider: azure
clusterName: prod
image: {repository: registry.example.com/headrace}
# deploy/azure/setup.sh prints the account and the ConfigMap.
serviceAccount: {create: false, name: headrace}
envFrom:
  - configMapRef: {name: headrace-azure}
settings:
  featureGates: {NodeRepair: true}
