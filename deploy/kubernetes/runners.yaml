# A job's weights stay on the runner that trained them, so each runner has a name of its own.
# Runners do not scale by themselves: change `replicas` and the pool's TRAINSMITH_RUNNERS together.
apiVersion: v1
kind: Service
metadata: {name: runner}
spec:
  clusterIP: None
  publishNotReadyAddresses: true # A busy runner keeps its name.
  selector: {app: runner}
  ports: [{name: http, port: 8777}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: runner}
spec:
  replicas: 2 # The pool's TRAINSMITH_RUNNERS, in workers.yaml, lists each.
  serviceName: runner
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: runner}}
  template:
    metadata: {labels: {app: runner}}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {seccompProfile: {type: RuntimeDefault}}
      volumes: [{name: tmp, emptyDir: {}}]
      containers:
        - name: runner
          image: trainsmith
          args: [runner, "--listen=0.0.0.0:8777"]
          resources: {requests: {cpu: 1, memory: 2Gi}}
          env:
            - name: TRAINSMITH_RUNNER_TOKEN
              valueFrom: {secretKeyRef: {name: trainsmith, key: TRAINSMITH_RUNNER_TOKEN}}
            - name: HF_TOKEN
              valueFrom: {secretKeyRef: {name: trainsmith, key: HF_TOKEN, optional: true}}
          ports: [{name: http, containerPort: 8777}]
          startupProbe: {httpGet: {path: /live, port: http}, periodSeconds: 5, failureThreshold: 120}
          livenessProbe: {httpGet: {path: /live, port: http}, timeoutSeconds: 10, failureThreshold: 12}
          volumeMounts: [{name: tmp, mountPath: /tmp}]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            # To give each job's process a user id of its own, and to end that process.
            runAsUser: 0
            capabilities: {drop: [ALL], add: [SETUID, SETGID, KILL]}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: runner}
spec:
  podSelector: {matchLabels: {app: runner}}
  policyTypes: [Ingress, Egress]
  ingress:
    - from: [{podSelector: {matchExpressions: [{key: queue, operator: In, values: [pool, train, eval]}]}}]
      ports: [{port: 8777}]
  egress: # DNS, and HTTPS for base models.
    - ports: [{port: 53, protocol: UDP}, {port: 53}, {port: 443}]
