{{- if .Values.router.enabled }}
{{- $name := include "voxhall.name" . }}
{{- $router := list . "router" }}
{{- $config := .Files.Get "files/haproxy.cfg" }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-replicas
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "voxhall.labels" (list . "server") | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "voxhall.selector" (list . "server") | nindent 4 }}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-router
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "voxhall.labels" $router | nindent 4 }}
data:
  haproxy.cfg: | {{- $config | trim | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-router
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "voxhall.labels" $router | nindent 4 }}
spec:
  replicas: {{ .Values.router.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "voxhall.selector" $router | nindent 6 }}
  template:
    metadata:
      labels: {{- include "voxhall.labels" $router | nindent 8 }}
      annotations:
        checksum/config: {{ sha256sum $config | quote }}
    spec:
      {{- include "voxhall.pod" $router | nindent 6 }}
      containers:
        # The image's stop signal is SIGUSR1, on which HAProxy finishes the requests that it has.
        - name: haproxy
          image: {{ quote .Values.router.image }}
          command: [haproxy]
          args: [-W, -db, -f, /etc/voxhall/router/haproxy.cfg]
          env:
            - {name: BIND, value: "0.0.0.0:8000"}
            - {name: STATUS_BIND, value: "0.0.0.0:9090"}
            - {name: REPLICAS, value: "{{ $name }}-replicas.{{ .Release.Namespace }}.svc.{{ .Values.router.clusterDomain }}:8000"}
            {{- $most := ternary .Values.autoscaling.maxReplicas .Values.replicas .Values.autoscaling.enabled }}
            # Twice the most replicas leaves room for a rollout.
            - {name: MAX_REPLICAS, value: {{ max 64 (mul 2 $most) | quote }}}
            - {name: GRACE, value: "{{ int .Values.drain.delay }}s"}
          ports:
            - {name: http, containerPort: 8000}
            - {name: metrics, containerPort: 9090}
          livenessProbe:
            httpGet: {path: /livez, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /livez, port: metrics}
            # By then it has looked up the replicas.
            initialDelaySeconds: 3
            periodSeconds: 3
            timeoutSeconds: 3
          securityContext: {{- toYaml .Values.securityContext | nindent 12 }}
          resources: {{- toYaml .Values.router.resources | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/voxhall/router, readOnly: true}
      volumes:
        - name: config
          configMap: {name: {{ $name }}-router}
{{- end }}
