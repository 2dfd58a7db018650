#!/usr/bin/env bash
# Gives Headrace a workload identity and its roles on one AKS cluster, and prints the service account and settings.
#
#   deploy/azure/setup.sh RESOURCE_GROUP CLUSTER > headrace-azure.yaml
#
# Running it again changes nothing. Optional variables:
#   NAMESPACE, SERVICE_ACCOUNT  where Headrace runs (kube-system, headrace)
#   READER_SCOPES               IDs of shared galleries or a disk encryption set, between spaces
#   SSH_PUBLIC_KEY              needed if the cluster has no SSH key
set -euo pipefail

group=${1:?Give the resource group of the cluster}
cluster=${2:?Give the name of the cluster}
namespace=${NAMESPACE:-kube-system}
account=${SERVICE_ACCOUNT:-headrace}
identity=headrace-$cluster

of_cluster() { az aks show --resource-group "$group" --name "$cluster" --query "$1" --output tsv; }
of_identity() { az identity show --resource-group "$group" --name "$identity" --query "$1" --output tsv; }
stop() { echo "$1" >&2 && exit 2; }
grant() {
  az role assignment create --assignee-object-id "$principal" --assignee-principal-type ServicePrincipal \
    --role "$1" --scope "$2" --output none
}

issuer=$(of_cluster oidcIssuerProfile.issuerUrl)
[[ $issuer && $(of_cluster securityProfile.workloadIdentity.enabled) == [Tt]rue ]] ||
  stop "Run: az aks update -g $group -n $cluster --enable-oidc-issuer --enable-workload-identity"
[[ $(of_cluster nodeProvisioningProfile.mode) != Auto ]] ||
  stop "Node auto-provisioning is on, and would compete with Headrace for the same NodePools. Turn it off first."
# Each names a feature under which Headrace's nodes cannot work, and the pattern that a query then answers with.
refuse() {
  local answer
  answer=$(of_cluster "$2")
  [[ ! $answer =~ $3 ]] || stop "The cluster uses $1, which Headrace's nodes do not support."
}
refuse kubenet networkProfile.networkPlugin kubenet
refuse "pod subnets" 'agentPoolProfiles[].podSubnetId' /
refuse Calico networkProfile.networkPolicy calico
refuse IPv6 networkProfile.ipFamilies IPv6
refuse "a service principal in place of a managed identity" servicePrincipalProfile.clientId -
refuse "node resource group lockdown" nodeResourceGroupProfile.restrictionLevel ReadOnly
refuse "an HTTP proxy" 'httpProxyConfig.httpProxy || httpProxyConfig.httpsProxy' .
ssh_key=${SSH_PUBLIC_KEY:-$(of_cluster 'linuxProfile.ssh.publicKeys[0].keyData')}
[[ $ssh_key ]] || stop "The cluster has no SSH key. Set SSH_PUBLIC_KEY."
subscription=$(of_cluster id | cut -d/ -f3)
location=$(of_cluster location)
node_group=$(of_cluster nodeResourceGroup)
own_subnet=$(of_cluster 'agentPoolProfiles[0].vnetSubnetId')
subnet=${own_subnet:-$(az network vnet list --resource-group "$node_group" \
  --query "[0].subnets[?name=='aks-subnet'].id | [0]" --output tsv)}
kubelet_identity=$(of_cluster identityProfile.kubeletidentity.resourceId)

az identity create --resource-group "$group" --name "$identity" --location "$location" --output none
az identity federated-credential create --resource-group "$group" --identity-name "$identity" --name headrace \
  --issuer "$issuer" --subject "system:serviceaccount:$namespace:$account" \
  --audiences api://AzureADTokenExchange --output none
principal=$(of_identity principalId)
client_id=$(of_identity clientId)

for role in "Virtual Machine Contributor" "Network Contributor" "Managed Identity Operator"; do
  grant "$role" "/subscriptions/$subscription/resourceGroups/$node_group"
done
# A cluster can bring its own kubelet identity and network, which then live outside the node group.
grant "Managed Identity Operator" "$kubelet_identity"
[[ -z $own_subnet ]] || grant "Network Contributor" "${own_subnet%/subnets/*}"
for scope in ${READER_SCOPES:-}; do
  grant Reader "$scope"
done

cat <<YAML
apiVersion: v1
kind: ServiceAccount
metadata:
  name: $account
  namespace: $namespace
  annotations:
    azure.workload.identity/client-id: "$client_id"
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: headrace-azure
  namespace: $namespace
data:
  CLUSTER_NAME: "$cluster"
  CLUSTER_ENDPOINT: "https://$(of_cluster 'privateFqdn || fqdn')"
  AZURE_SUBSCRIPTION_ID: "$subscription"
  AZURE_NODE_RESOURCE_GROUP: "$node_group"
  LOCATION: "$location"
  VNET_SUBNET_ID: "$subnet"
  NETWORK_PLUGIN: "$(of_cluster networkProfile.networkPlugin)"
  NETWORK_PLUGIN_MODE: "$(of_cluster networkProfile.networkPluginMode)"
  NETWORK_DATAPLANE: "$(of_cluster networkProfile.networkDataplane)"
  NETWORK_POLICY: "$(of_cluster networkProfile.networkPolicy)"
  DNS_SERVICE_IP: "$(of_cluster networkProfile.dnsServiceIp)"
  NODE_IDENTITIES: "$kubelet_identity"
  KUBELET_IDENTITY_CLIENT_ID: "$(of_cluster identityProfile.kubeletidentity.clientId)"
  SYSTEM_NAMESPACE: "$namespace"
  SSH_PUBLIC_KEY: |-
    $ssh_key
YAML
