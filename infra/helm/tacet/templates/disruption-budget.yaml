apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "tacet.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "tacet.selector" . | nindent 6 }}
