{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "voxhall.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "voxhall.labels" (list . "server") | nindent 4 }}
    {{- with .Values.podMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels: {{- include "voxhall.selector" (list . "server") | nindent 6 }}
  podMetricsEndpoints:
    - {port: metrics, path: /metrics, interval: {{ .Values.podMonitor.interval }}}
{{- end }}
