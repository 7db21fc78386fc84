apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "tacet.metadata" . | nindent 2 }}
data:
  config.yaml: |
    {{- include "tacet.config" . | nindent 4 }}
