# Applied to each ScaledObject of scaling.yaml.
# KEDA reads these three from the worker's own environment.
- {op: add, path: /spec/triggers/0/metadata/endpointFromEnv, value: TEMPORAL_ADDRESS}
- {op: add, path: /spec/triggers/0/metadata/namespaceFromEnv, value: TEMPORAL_NAMESPACE}
- {op: add, path: /spec/triggers/0/metadata/apiKeyFromEnv, value: TEMPORAL_API_KEY}
# If KEDA cannot read the backlog, every queue still has a worker.
- op: add
  path: /spec/fallback
  value: {failureThreshold: 3, replicas: 1, behavior: currentReplicasIfHigher}
# A backlog leaves out what is running, so an empty one does not mean that workers are idle.
- op: add
  path: /spec/advanced
  value:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown:
          stabilizationWindowSeconds: 900
          policies: [{type: Pods, value: 1, periodSeconds: 120}]
