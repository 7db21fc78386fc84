apiVersion: v1
kind: Service
metadata:
  {{- include "tacet.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  {{- if and (eq .Values.role "relay") (ne .Values.service.type "ClusterIP") }}
  # Keeps each client's address, which the relay's limits count by.
  externalTrafficPolicy: Local
  {{- end }}
  selector:
    {{- include "tacet.selector" . | nindent 4 }}
  ports:
    - { name: ohttp, port: {{ .Values.service.port }}, targetPort: ohttp }
{{- if eq .Values.role "gateway" }}
---
# Agents post their push notifications here.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "tacet.name" . }}-mailbox
  labels:
    {{- include "tacet.selector" . | nindent 4 }}
spec:
  selector:
    {{- include "tacet.selector" . | nindent 4 }}
  ports:
    - { name: mailbox, port: 8444, targetPort: mailbox }
{{- end }}
