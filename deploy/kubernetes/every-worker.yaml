# Merged into each Deployment of workers.yaml.
apiVersion: apps/v1
kind: Deployment
metadata: {name: every-worker}
spec:
  # The new worker polls before the old one stops.
  strategy: {rollingUpdate: {maxUnavailable: 0, maxSurge: 1}}
  template:
    metadata:
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9090"}
    spec:
      terminationGracePeriodSeconds: 630 # More than --drain-seconds, which is 600 by default.
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsUser: 10001, runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      volumes: [{name: tmp, emptyDir: {}}]
      containers:
        - name: worker
          image: trainsmith
          envFrom: [{configMapRef: {name: trainsmith}}]
          env:
            - name: AWS_ACCESS_KEY_ID
              valueFrom: {secretKeyRef: {name: trainsmith, key: AWS_ACCESS_KEY_ID}}
            - name: AWS_SECRET_ACCESS_KEY
              valueFrom: {secretKeyRef: {name: trainsmith, key: AWS_SECRET_ACCESS_KEY}}
            - name: TEMPORAL_API_KEY
              valueFrom: {secretKeyRef: {name: trainsmith, key: TEMPORAL_API_KEY, optional: true}}
          ports: [{name: health, containerPort: 8080}, {name: metrics, containerPort: 9090}]
          startupProbe: {httpGet: {path: /live, port: health}, periodSeconds: 5, failureThreshold: 120}
          # Not /health: a restart ends no outage of Temporal, and would lose the running work.
          livenessProbe: {httpGet: {path: /live, port: health}, timeoutSeconds: 10, failureThreshold: 12}
          readinessProbe: {httpGet: {path: /health, port: health}, timeoutSeconds: 10}
          volumeMounts: [{name: tmp, mountPath: /tmp}]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
