#!/bin/bash
# Runs on a spot VM. Turns Azure's notice of its eviction into the condition that AKS's own detector would set.
events_url=$1
node=$2

notice() {
  curl --silent --fail --noproxy '*' --max-time 130 --header Metadata:true "$events_url" |
    jq --compact-output --exit-status --arg node "$node" '
      first(.Events[] | select(.EventType == "Preempt" and any(.Resources[]; ascii_downcase == $node)))
      | {status: {conditions: [{
          type: "PreemptionScheduled", status: "True", reason: "SpotEvictionIncoming",
          message: "Preempt \(.EventStatus): \(.NotBefore). EventId: \(.EventId)",
          lastTransitionTime: (now | todate), lastHeartbeatTime: (now | todate)
        }]}}'
}

# The first request turns scheduled events on, and can take two minutes.
until patch=$(notice) && [[ $patch ]] &&
  kubectl --kubeconfig /var/lib/kubelet/kubeconfig --request-timeout 5s \
    patch node "$node" --subresource status --patch "$patch"; do
  sleep 1
done
