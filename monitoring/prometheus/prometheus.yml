# For compose and for Kubernetes. Each finds its services with one of the two jobs, and nothing with the other.
global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: compose
    dns_sd_configs:  # a static target would hop between the replicas of a service
      - names: [sampler., replay., learner., updater., evaluator., gateway.]
        type: A
        port: 9100
        refresh_interval: 5s

  - job_name: kubernetes
    kubernetes_sd_configs:
      - role: pod
        namespaces: {own_namespace: true}
        selectors: [{role: pod, label: app.kubernetes.io/name=headrace}]
    relabel_configs:
      - source_labels: [__meta_kubernetes_pod_container_port_name, __meta_kubernetes_pod_phase]
        regex: metrics;Running
        action: keep
      - source_labels: [__meta_kubernetes_pod_name]
        target_label: instance
