apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: rackjoin
spec:
  replicas: 1
  serviceName: rackjoin
  # An old replica stops being ready once a new one has migrated the database. OrderedReady would wait for it for ever.
  podManagementPolicy: Parallel
  template:
    spec:
      serviceAccountName: rackjoin
      # A host cannot resume the download of its root file system, so rackjoin waits up to five minutes for it.
      terminationGracePeriodSeconds: 330
      # Service links would define RACKJOIN_PORT and the like, among the variables that rackjoin reads as settings.
      enableServiceLinks: false
      # No runAsUser or fsGroup: OpenShift assigns both, and its restricted policy refuses fixed ones.
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: rackjoin
          image: rackjoin
          args: [serve]
          envFrom:
            - configMapRef: {name: rackjoin}
            # For settings that are secret, such as RACKJOIN_ADMIN_TOKEN.
            - secretRef: {name: rackjoin, optional: true}
          ports:
            - {name: api, containerPort: 8080}
            - {name: boot, containerPort: 8081}
            - {name: boot-tls, containerPort: 8443}
          # The first start may copy large images before it listens.
          startupProbe:
            httpGet: {path: /healthz, port: api}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: api}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: api}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 50m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/rackjoin}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          # A CoreOS live ISO takes about 1.3 GiB.
          requests: {storage: 10Gi}
