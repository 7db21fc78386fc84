{{- define "tacet.role" -}}
{{- if not (has .Values.role (list "relay" "hub" "gateway")) }}{{ fail "Set role to relay, hub or gateway." }}{{ end -}}
{{- .Values.role -}}
{{- end }}

{{- define "tacet.name" -}}
{{- printf "%s-%s" (.Release.Name | trunc 44 | trimSuffix "-") (include "tacet.role" .) -}}
{{- end }}

{{- define "tacet.selector" -}}
app.kubernetes.io/name: tacet
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: {{ include "tacet.role" . }}
{{- end }}

{{- define "tacet.metadata" -}}
name: {{ include "tacet.name" . }}
labels:
  {{- include "tacet.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "tacet.config" -}}
{{- $own := dict "host" "0.0.0.0" "port" 8443 "metricsHost" "0.0.0.0" "metricsPort" 9464 -}}
{{- if .Values.tlsSecret -}}
{{- $own = merge $own (dict "tlsCert" "/run/tls/tls.crt" "tlsKey" "/run/tls/tls.key") -}}
{{- else if not .Values.config.insecureHttp -}}
{{- fail "Set tlsSecret, or config.insecureHttp if TLS ends in front of the Service." -}}
{{- end -}}
{{- if eq .Values.role "gateway" -}}
{{- $url := printf "http://%s-mailbox.%s.svc:8444" (include "tacet.name" .) .Release.Namespace -}}
{{- $mailbox := dict "host" "0.0.0.0" "port" 8444 "url" (dig "mailbox" "url" $url .Values.config) -}}
{{- $own = merge $own (dict "identityFile" "/run/tacet/identity.pem" "mailbox" $mailbox) -}}
{{- end -}}
{{- if eq .Values.role "hub" -}}
{{- $own = merge $own (dict "identityFile" "/run/tacet/identity.pem") -}}
{{- end -}}
{{- mergeOverwrite (deepCopy .Values.config) $own | toYaml -}}
{{- end }}
