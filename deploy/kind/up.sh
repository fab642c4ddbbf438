#!/bin/sh
# Builds the image, installs the chart in a kind cluster named "tenantry", and makes one tenant.
# Needs docker, kind, helm and kubectl. Remove it all with: kind delete cluster --name tenantry
set -eu
cd "$(dirname "$0")/../.."

# A kubeconfig of its own, so that nothing here can reach the cluster that you work on.
mkdir -p build
export KUBECONFIG="$PWD/build/kind.kubeconfig"
kind get clusters | grep -qx tenantry || kind create cluster --name tenantry --wait 2m
kind export kubeconfig --name tenantry

docker build --file deploy/Dockerfile --tag tenantry:kind .
kind load docker-image tenantry:kind --name tenantry
# The tag stays the same, so the image's id is what rolls the pods after a rebuild.
image=$(docker image inspect --format '{{.Id}}' tenantry:kind)

for namespace in gitops storefront; do
    kubectl create namespace "$namespace" --dry-run=client --output yaml | kubectl apply --filename -
done
helm upgrade --install tenantry deploy/chart --namespace tenantry-system --create-namespace \
    --values deploy/kind/values.yaml --wait --timeout 10m \
    --set-string "watcher.podAnnotations.image=$image,worker.podAnnotations.image=$image"

kubectl apply --filename deploy/kind/tenant.yaml
kubectl --namespace storefront wait namespacemanagement/storefront-team --for condition=Reconciled --timeout 2m
kubectl --namespace tenantry-system exec deploy/tenantry-worker --container worker -- tenantry tenants
echo "To look around: export KUBECONFIG=$KUBECONFIG"
