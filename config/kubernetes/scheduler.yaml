# Two schedulers on one PostgreSQL database and one bucket. docs/kubernetes.md makes the secrets.
apiVersion: v1
kind: Service
metadata:
  name: kernq
spec:
  selector:
    app.kubernetes.io/name: kernq
    app.kubernetes.io/component: scheduler
  ports:
    - { name: https, port: 7410, targetPort: https }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: kernq-scheduler
spec:
  serviceName: kernq
  replicas: 2
  # A standby is never ready, so an ordered start or a rolling update would wait for ever.
  podManagementPolicy: Parallel
  updateStrategy: { type: OnDelete }
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: kernq
      app.kubernetes.io/component: scheduler
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 7410
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: { matchLabels: *labels }
      containers:
        - name: scheduler
          image: kernq:0.1.0
          args:
            - scheduler
            - --listen=0.0.0.0:7410
            - --data=/var/lib/kernq/scheduler
            - --database=$(DATABASE)
            - --blobs=$(BLOBS)
            - --tls-cert=/etc/kernq/tls.crt
            - --tls-key=/etc/kernq/tls.key
          envFrom:
            - secretRef: { name: kernq-storage }
          ports:
            - { name: https, containerPort: 7410 }
          # Only the leader passes, so the service sends everything to it.
          readinessProbe:
            httpGet: { scheme: HTTPS, port: https, path: /healthz }
            periodSeconds: 1
            failureThreshold: 2
          resources:
            requests: { cpu: "1", memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /var/lib/kernq }
            - { name: tls, mountPath: /etc/kernq, readOnly: true }
      volumes:
        - name: tls
          secret: { secretName: kernq-tls }
  # It keeps the token files, and transfers on their way to and from the bucket.
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 50Gi }
