# What differs between the queues' scalers. every-scaler.yaml has the rest.
# Only queues whose tasks are far shorter than a drain go to zero.
#
# Tasks wait only while every slot is taken, so a queue with hundreds of slots seldom grows. Lower
# its worker's --concurrency to spread the work sooner. A worker that is removed drains for 600 s,
# and a task that outlasts that is retried elsewhere. If your updates or evals take longer, raise
# --drain-seconds and the grace period together.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: trainsmith}
spec:
  scaleTargetRef: {name: trainsmith}
  minReplicaCount: 1 # Never 0: rented pods would be left billing.
  maxReplicaCount: 3
  triggers:
    - type: temporal
      metadata: {taskQueue: trainsmith, queueTypes: "workflow,activity", targetQueueSize: "50"}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: agent}
spec:
  scaleTargetRef: {name: agent}
  minReplicaCount: 0
  maxReplicaCount: 8
  pollingInterval: 10
  cooldownPeriod: 1800
  triggers:
    - type: temporal
      metadata: {taskQueue: agent, queueTypes: activity, targetQueueSize: "4"}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: agent-hosted}
spec:
  scaleTargetRef: {name: agent-hosted}
  minReplicaCount: 1
  maxReplicaCount: 4
  triggers:
    - type: temporal
      metadata: {taskQueue: agent-hosted, queueTypes: activity, targetQueueSize: "50"}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: update}
spec:
  scaleTargetRef: {name: update}
  minReplicaCount: 1
  maxReplicaCount: 2
  triggers:
    - type: temporal
      metadata: {taskQueue: update, queueTypes: activity, targetQueueSize: "1"}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: probe}
spec:
  scaleTargetRef: {name: probe}
  minReplicaCount: 0
  maxReplicaCount: 8
  pollingInterval: 10
  cooldownPeriod: 1800
  triggers:
    - type: temporal
      metadata: {taskQueue: probe, queueTypes: activity, targetQueueSize: "4"}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: train}
spec:
  scaleTargetRef: {name: train}
  minReplicaCount: 1
  maxReplicaCount: 2
  triggers:
    - type: temporal
      metadata: {taskQueue: train, queueTypes: activity, targetQueueSize: "32"}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: eval}
spec:
  scaleTargetRef: {name: eval}
  minReplicaCount: 1
  maxReplicaCount: 4
  triggers:
    - type: temporal
      metadata: {taskQueue: eval, queueTypes: activity, targetQueueSize: "32"}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: pool}
spec:
  scaleTargetRef: {name: pool}
  minReplicaCount: 1 # Never 0: rented pods would be left billing.
  maxReplicaCount: 2
  triggers:
    - type: temporal
      metadata: {taskQueue: pool, queueTypes: activity, targetQueueSize: "64"}
