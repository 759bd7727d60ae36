# Two replicas on PostgreSQL. List this folder under `components` in your overlay, after creating the Secret:
#   kubectl -n rackjoin create secret generic rackjoin-database \
#     --from-literal=url=postgres://… --from-literal=key="$(rackjoin key generate)"
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - disruption-budget.yaml
patches:
  - path: statefulset.yaml
