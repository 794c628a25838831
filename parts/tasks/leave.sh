# shellcheck shell=bash disable=SC2154
# Takes the member at ADDRESS out of the etcd at THROUGH, unless the others would be left without a quorum.
require_member
parameter ADDRESS "$ADDRESS_PATTERN"
parameter THROUGH "$ADDRESS_PATTERN"
step "cannot remove the etcd member at $ADDRESS"
retry 60 etcd_api remove "$THROUGH" "$ADDRESS"
# An API server without its etcd keeps its connections and answers nothing, so the kubelets on them would turn NotReady.
[[ $ADDRESS != "$API_ADDRESS" ]] || halt
succeed
