# An agent on each node that has the label kernq=agent. It takes all of the node's NVIDIA GPUs.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kernq-agent
spec:
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: kernq
      app.kubernetes.io/component: agent
  template:
    metadata:
      labels: *labels
    spec:
      nodeSelector: { kernq: agent }
      # Remove this line for nodes without NVIDIA's container runtime.
      runtimeClassName: nvidia
      tolerations:
        - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      # Running tasks get 20 s, and a command then its grace and time to deliver its checkpoint.
      terminationGracePeriodSeconds: 300
      containers:
        - name: agent
          image: kernq:0.1.0
          args:
            - agent
            - --name=$(NODE)
            - --server=https://kernq:7410
            - --ca=/etc/kernq/ca.pem
            - --token-file=/etc/kernq/agent.token
            - --data=/var/lib/kernq/agent
            - --sysfs=/host/sys
          env:
            - name: NODE
              valueFrom: { fieldRef: { fieldPath: spec.nodeName } }
            - { name: NVIDIA_VISIBLE_DEVICES, value: all }
            - { name: NVIDIA_DRIVER_CAPABILITIES, value: "compute,utility" }
          resources:
            requests: { cpu: "1", memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /var/lib/kernq }
            - { name: access, mountPath: /etc/kernq, readOnly: true }
            - { name: sysfs, mountPath: /host/sys, readOnly: true }
      volumes:
        - name: data
          emptyDir: {}
        - name: access
          secret: { secretName: kernq-agent }
        - name: sysfs
          hostPath: { path: /sys, type: Directory }
