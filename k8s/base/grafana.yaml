apiVersion: apps/v1
kind: Deployment
metadata: {name: grafana}
spec:
  selector:
    matchLabels: {app.kubernetes.io/component: grafana}
  template:
    metadata:
      labels: {app.kubernetes.io/component: grafana}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: main
          image: grafana/grafana:11.6.0
          envFrom: [{configMapRef: {name: grafana-settings}}]
          env:
            - {name: GF_SECURITY_ADMIN_PASSWORD, valueFrom: {secretKeyRef: {name: headrace, key: secret}}}
          resources:
            requests: {cpu: 50m, memory: 256Mi}
          readinessProbe:
            httpGet: {path: /api/health, port: 3000}
          volumeMounts:
            - {name: data, mountPath: /var/lib/grafana}
            - {name: files, subPath: datasource.yml, mountPath: /etc/grafana/provisioning/datasources/headrace.yml}
            - {name: files, subPath: dashboards.yml, mountPath: /etc/grafana/provisioning/dashboards/headrace.yml}
            - {name: files, subPath: headrace.json, mountPath: /etc/grafana/dashboards/headrace.json}
      volumes:
        - {name: data, emptyDir: {}}
        - {name: files, configMap: {name: grafana}}
---
apiVersion: v1
kind: Service
metadata: {name: grafana}
spec:
  selector: {app.kubernetes.io/component: grafana}
  ports: [{port: 3000}]
