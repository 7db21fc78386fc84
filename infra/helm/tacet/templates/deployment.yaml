{{- $gateway := eq .Values.role "gateway" -}}
{{- $keys := ne .Values.role "relay" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "tacet.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels:
      {{- include "tacet.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "tacet.selector" . | nindent 8 }}
      annotations:
        checksum/config: {{ include "tacet.config" . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      # Service links would set variables such as TACET_PORT, which tacet reads as settings.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "tacet.selector" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: tacet
          image: "{{ required "Set image.repository." .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          args: [{{ .Values.role }}, --config, /etc/tacet/config.yaml]
          env:
          {{- if $keys }}
            - name: TACET_REDIS
              valueFrom:
                secretKeyRef:
                  name: {{ required "Set secret to a Secret with identity.pem and redis-url." .Values.secret | quote }}
                  key: redis-url
          {{- else }}
            # Name lookups share these threads, and one that hangs must not hold up other gateways'.
            - { name: UV_THREADPOOL_SIZE, value: "64" }
          {{- end }}
          ports:
            - { name: ohttp, containerPort: 8443 }
            - { name: metrics, containerPort: 9464 }
            {{- if $gateway }}
            - { name: mailbox, containerPort: 8444 }
            {{- end }}
          startupProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            timeoutSeconds: 5
          # Not /readyz: when Redis is down that fails on every node at once, and cover must go on.
          readinessProbe:
            tcpSocket: { port: ohttp }
            periodSeconds: 5
          lifecycle:
            # Gives the Service time to stop sending new connections before SIGTERM.
            preStop:
              exec: { command: [sleep, "5"] }
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/tacet, readOnly: true }
            {{- if $keys }}
            - { name: data, mountPath: /var/lib/tacet }
            {{- end }}
            {{- if .Values.secret }}
            - { name: secret, mountPath: /run/tacet, readOnly: true }
            {{- end }}
            {{- if .Values.tlsSecret }}
            - { name: tls, mountPath: /run/tls, readOnly: true }
            {{- end }}
      volumes:
        - name: config
          configMap: { name: {{ include "tacet.name" . }} }
        {{- if $keys }}
        # What a node keeps beside Redis across a restart of its container. None of it needs a backup.
        - name: data
          emptyDir: { medium: Memory, sizeLimit: 8Mi }
        {{- end }}
        {{- with .Values.secret }}
        - name: secret
          secret: { secretName: {{ quote . }}, defaultMode: 0440 }
        {{- end }}
        {{- with .Values.tlsSecret }}
        - name: tls
          secret: { secretName: {{ quote . }}, defaultMode: 0440 }
        {{- end }}
