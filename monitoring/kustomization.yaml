# Hands these files to k8s/, which cannot read above its own folder.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
configMapGenerator:
  - name: prometheus
    files: [prometheus/prometheus.yml, prometheus/alerts.yml]
  - name: grafana
    files: [grafana/datasource.yml, grafana/dashboards.yml, grafana/headrace.json]
  - name: grafana-settings
    envs: [grafana/settings.env]
