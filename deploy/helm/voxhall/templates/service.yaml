{{- $front := list . (ternary "router" "server" .Values.router.enabled) }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "voxhall.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "voxhall.labels" $front | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "voxhall.selector" $front | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.service.port }}, targetPort: http}
