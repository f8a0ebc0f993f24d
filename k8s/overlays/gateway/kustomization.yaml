# Starts the gateway. The run's config is that in k8s/base/kustomization.yaml, such as configs/gateway-sac.yaml.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base]
replicas:
  - {name: gateway, count: 1}
