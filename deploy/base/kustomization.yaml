# rackjoin in the management cluster: one replica, on SQLite. It gets access to a hosted cluster from cluster-access/.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: rackjoin
labels:
  - pairs: {app.kubernetes.io/name: rackjoin}
    includeSelectors: true
resources:
  - ../account
  - statefulset.yaml
  - services.yaml
configMapGenerator:
  # Any setting of `rackjoin serve`. An overlay must add RACKJOIN_ADVERTISE: the address of the rackjoin-boot Service.
  - name: rackjoin
    literals:
      - RACKJOIN_LISTEN=0.0.0.0:8080
      - RACKJOIN_BOOT_LISTEN=0.0.0.0:8081
      - RACKJOIN_BOOT_TLS_LISTEN=0.0.0.0:8443
