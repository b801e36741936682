apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: kmstream
spec:
  # A stream must always reach the same daemon, and the Service would spread it over replicas.
  replicas: 1
  serviceName: kmstream
  selector:
    matchLabels: {app.kubernetes.io/name: kmstream}
  template:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 120
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: daemon
          image: kmstream
          args: [/etc/kmstream/kmstream.toml]
          ports:
            - {name: http, containerPort: 9750}
          # The port opens only when the journal has been replayed.
          startupProbe:
            tcpSocket: {port: http}
            periodSeconds: 5
            failureThreshold: 120
          # /healthz fails while the disk is full, which a restart would not mend.
          livenessProbe:
            tcpSocket: {port: http}
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/kmstream}
            - {name: config, mountPath: /etc/kmstream, readOnly: true}
            - {name: token, mountPath: /secrets/daemon, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: kmstream}
        # Made by hand, so that there is no default: see docs/deployment.md.
        - name: token
          secret: {secretName: kmstream-token, defaultMode: 0440}
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
