{{- $keepToZone := include "varve.keepToZone" . -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "varve.name" . }}
  labels: {{- include "varve.labels" . | nindent 4 }}
  {{- if eq $keepToZone "annotation" }}
  annotations: {service.kubernetes.io/topology-mode: Auto}
  {{- end }}
spec:
  type: ClusterIP
  {{- if eq $keepToZone "field" }}
  trafficDistribution: PreferClose
  {{- end }}
  selector: {{- include "varve.selector" . | nindent 4 }}
  ports:
    - {name: kafka, port: 9092, targetPort: kafka, appProtocol: tcp}
    - {name: http, port: 9180, targetPort: http, appProtocol: {{ ternary "https" "http" .Values.tls.http }}}
{{- with .Values.loadBalancer }}
{{- if .enabled }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "varve.name" $ }}-external
  labels: {{- include "varve.labels" $ | nindent 4 }}
  annotations: {{ default dict .annotations | toJson }}
spec:
  type: LoadBalancer
  {{- if eq $keepToZone "field" }}
  trafficDistribution: PreferClose
  {{- end }}
  {{- with .className }}
  loadBalancerClass: {{ toJson . }}
  {{- end }}
  {{- with .sourceRanges }}
  loadBalancerSourceRanges: {{ toJson . }}
  {{- end }}
  selector: {{- include "varve.selector" $ | nindent 4 }}
  ports:
    - {name: kafka, port: {{ int .port }}, targetPort: external}
{{- end }}
{{- end }}
