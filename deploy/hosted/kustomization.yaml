# Optional, and applied to the hosted cluster: an account that can do all that rackjoin does there, and no more.
# Put the token from the Secret rackjoin-token in a kubeconfig, and give that to `cluster add --hosted-kubeconfig`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - bootstrap.yaml
  - rbac.yaml
