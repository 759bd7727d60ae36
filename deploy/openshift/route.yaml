# The API and the web UI only. The boot listeners must not pass through a router.
apiVersion: route.openshift.io/v1
kind: Route
metadata:
  name: rackjoin
  annotations:
    # A check waits for a slow BMC, and live updates keep a reply open. The default is 30 seconds.
    haproxy.router.openshift.io/timeout: 10m
spec:
  to: {kind: Service, name: rackjoin}
  port: {targetPort: api}
  tls: {termination: edge, insecureEdgeTerminationPolicy: Redirect}
