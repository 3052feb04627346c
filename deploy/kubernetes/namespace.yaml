apiVersion: v1
kind: Namespace
metadata:
  name: trainsmith
  # Not `restricted`, since the probe and the runners start as root.
  labels: {pod-security.kubernetes.io/enforce: baseline, pod-security.kubernetes.io/warn: baseline}
