# The workers and runners, for a Temporal server and a bucket that you have.
# See docs/operations.md. The secret may also have TEMPORAL_API_KEY, and the optional keys of
# ../env.example. Priorities are exact only if the server has one partition for each queue.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: trainsmith

images:
  - {name: trainsmith, newName: registry.example/trainsmith, newTag: 0.1.0}

configMapGenerator:
  - name: trainsmith
    literals:
      # In full, since KEDA calls it from another namespace.
      - TEMPORAL_ADDRESS=temporal-frontend.temporal.svc.cluster.local:7233
      - TEMPORAL_NAMESPACE=default
      - TRAINSMITH_STORE=s3://BUCKET/FOLDER
      - AWS_DEFAULT_REGION=us-east-1
      # - AWS_ENDPOINT_URL=https://...

resources: [namespace.yaml, workers.yaml, scaling.yaml, runners.yaml]

patches:
  - {path: every-worker.yaml, target: {kind: Deployment}}
  - {path: every-scaler.yaml, target: {kind: ScaledObject}}
