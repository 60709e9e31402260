{{- if .Values.podDisruptionBudget.enabled }}
{{- range $component := ternary (list "server" "router") (list "server") .Values.router.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "voxhall.name" $ }}-{{ $component }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- include "voxhall.labels" (list $ $component) | nindent 4 }}
spec:
  maxUnavailable: {{ eq $component "server" | ternary $.Values.podDisruptionBudget.maxUnavailable 1 }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "voxhall.selector" (list $ $component) | nindent 6 }}
{{- end }}
{{- end }}
