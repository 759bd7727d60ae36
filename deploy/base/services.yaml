apiVersion: v1
kind: Service
metadata:
  name: rackjoin
spec:
  ports:
    - {name: api, port: 8080, targetPort: api}
---
# For BMCs and booting hosts. Never put this behind a Route or an Ingress: a router changes the case of headers,
# which some BMCs cannot read, and presents a certificate that the installer does not trust.
apiVersion: v1
kind: Service
metadata:
  name: rackjoin-boot
spec:
  type: LoadBalancer
  # Keeps each BMC's own address, so that its ISO is served to no other.
  externalTrafficPolicy: Local
  # The same numbers as in the pod, because rackjoin puts its own ports in the URLs that it hands out.
  ports:
    - {name: boot, port: 8081, targetPort: boot}
    - {name: boot-tls, port: 8443, targetPort: boot-tls}
