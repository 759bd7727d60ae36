# rackjoin's ServiceAccount in the management cluster. base/ includes it; apply it alone when rackjoin runs elsewhere.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: rackjoin
resources:
  - namespace.yaml
  - rbac.yaml
