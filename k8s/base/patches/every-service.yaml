# What the Headrace services have in common.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
  annotations: {headrace/service: "true"}
spec:
  template:
    spec:
      automountServiceAccountToken: false
      containers:
        - name: main
          image: headrace
          envFrom: [{configMapRef: {name: headrace-run}}]
          env:
            - {name: HEADRACE_SECRET, valueFrom: {secretKeyRef: {name: headrace, key: secret}}}
            - {name: HEADRACE_STORE, value: "redis://redis:6379"}
            - {name: HEADRACE_BIND, value: 0.0.0.0}
            - {name: HEADRACE_ADVERTISE, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: HEADRACE_DATA_PORT, value: "5555"}
            - {name: HEADRACE_METRICS_PORT, value: "9100"}
            - {name: HEADRACE_SHARDS, value: "1"}
          ports: [{name: metrics, containerPort: 9100}]
          # /health says that the service's own loop ticks. It never waits for a peer.
          startupProbe:
            httpGet: {path: /health, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /health, port: metrics}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /health, port: metrics}
            timeoutSeconds: 5
          volumeMounts: [{name: configs, mountPath: /config}]
      volumes: [{name: configs, configMap: {name: headrace-configs}}]
