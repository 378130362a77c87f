{{- with include "varve.problems" . }}{{ fail . }}{{ end }}
{{- $v := .Values }}
{{- $files := include "varve.files" . | fromYaml }}
{{- $zoneSource := include "varve.zoneSource" . }}
{{- $scheme := ternary "HTTPS" "HTTP" $v.tls.http -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "varve.name" . }}
  labels: {{- include "varve.labels" . | nindent 4 }}
spec:
  {{- if not $v.autoscaling.enabled }}
  replicas: {{ ternary 3 (int $v.replicas) (kindIs "invalid" $v.replicas) }}
  {{- end }}
  # A broker leaves only once another is there to take its partitions.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  {{- $minReady := ternary 5 (int $v.minReadySeconds) (kindIs "invalid" $v.minReadySeconds) }}
  minReadySeconds: {{ $minReady }}
  progressDeadlineSeconds: {{ add $minReady 600 }}
  selector:
    matchLabels: {{- include "varve.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{ merge (include "varve.selector" . | fromYaml) (default dict $v.podLabels) | toJson }}
      {{- $scrape := dict "prometheus.io/scrape" "true" "prometheus.io/port" "9180" "prometheus.io/scheme" (lower $scheme) }}
      annotations: {{ mergeOverwrite $scrape (default dict $v.podAnnotations) | toJson }}
    spec:
      serviceAccountName: {{ include "varve.serviceAccount" . | toJson }}
      # A broker that must read its node is given a token below. Workload identity mounts one of its own.
      automountServiceAccountToken: false
      # Every flag is a VARVE_* variable, and Kubernetes would name its own after a Service called varve.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ int $v.terminationGracePeriodSeconds }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      {{- with $v.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ toJson . }}
        {{- end }}
      {{- end }}
      {{- range $field, $value := pick $v "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- if $value }}
      {{ $field }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        {{- if ne $zoneSource "none" }}
        # It is not a demand, so that the brokers of a lost zone start in the others. The pods that an upgrade is about
        # to stop do not count.
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{- include "varve.selector" . | nindent 14 }}
        {{- end }}
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "varve.selector" . | nindent 14 }}
      {{- with $v.extraInitContainers }}
      initContainers: {{ toJson . }}
      {{- end }}
      containers:
        - name: broker
          image: {{ printf "%s:%s" $v.image.repository $v.image.tag | toJson }}
          imagePullPolicy: {{ $v.image.pullPolicy }}
          args: {{- include "varve.args" . | nindent 12 }}
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            {{- if eq $zoneSource "pod" }}
            # It is empty if the pod has no such label, and the broker then has no zone.
            - name: VARVE_ZONE
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['topology.kubernetes.io/zone']"}
            {{- else if eq $zoneSource "node" }}
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            {{- end }}
            - name: VARVE_POSTGRES
              valueFrom:
                secretKeyRef: {name: {{ toJson $v.postgres.secretName }}, key: {{ toJson $v.postgres.secretKey }}}
            - name: VARVE_BUCKET
              value: {{ include "varve.bucketURLs" (list $v.bucket $v.bucket.url) | replace "$" "$$" | toJson }}
            {{- with $v.bucket.journalURLs }}
            - name: VARVE_JOURNAL_BUCKET
              value: {{ include "varve.bucketURLs" (prepend . $v.bucket) | replace "$" "$$" | toJson }}
            {{- end }}
            {{- if $v.postgres.caConfigMap }}
            - name: PGSSLROOTCERT
              value: /etc/varve/postgres-ca/ca.crt
            # The default, prefer, verifies nothing and falls back to plain text.
            - name: PGSSLMODE
              value: verify-full
            {{- end }}
            {{- if $v.bucket.secretName }}
            {{- range list "AWS_ACCESS_KEY_ID" "AWS_SECRET_ACCESS_KEY" }}
            - name: {{ . }}
              valueFrom:
                secretKeyRef: {name: {{ toJson $v.bucket.secretName }}, key: {{ . }}}
            {{- end }}
            {{- end }}
            {{- range $v.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          {{- with $v.extraEnvFrom }}
          envFrom: {{ toJson . }}
          {{- end }}
          ports:
            - {name: kafka, containerPort: 9092}
            - {name: peer, containerPort: 9093}
            {{- if $v.loadBalancer.enabled }}
            - {name: external, containerPort: 9094}
            {{- end }}
            - {name: http, containerPort: 9180}
          # Liveness does not depend on Postgres: a broker outlasts its outage, and a restart would not help.
          livenessProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # Nor does readiness, once a broker has served. A failover would take every pod out of the load
          # balancer, which needs longer to take them back than Postgres needs to return.
          readinessProbe:
            httpGet: {path: "/readyz?exclude=postgres", port: http, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          lifecycle:
            preStop:
              exec:
                command: [sleep, "{{ int $v.stopDelaySeconds }}"]
          resources: {{ include "varve.resources" . }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: data, mountPath: /var/cache/varve}
            {{- range $folder, $_ := $files }}
            - {name: {{ $folder }}, mountPath: /etc/varve/{{ $folder }}, readOnly: true}
            {{- end }}
            {{- range $v.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
        {{- range $v.extraContainers }}
        - {{ toJson . }}
        {{- end }}
      volumes:
        - name: data
          emptyDir: {sizeLimit: {{ include "varve.dataGiB" . }}Gi}
        {{- range $folder, $source := $files }}
        - {{ set $source "name" $folder | toJson }}
        {{- end }}
        {{- range $v.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
