apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

images:
  - {name: headrace, newName: headrace, newTag: 0.1.0}

configMapGenerator:
  - name: headrace-run
    literals:
      - HEADRACE_CONFIG=configs/pendulum-sac.yaml  # in the image, or /config/FILE for one of the files below
      - HEADRACE_NAME=
  - name: headrace-configs
    files: []

resources:
  - ../../monitoring
  - sampler.yaml
  - replay.yaml
  - learner.yaml
  - updater.yaml
  - evaluator.yaml
  - gateway.yaml
  - redis.yaml
  - prometheus.yaml
  - grafana.yaml
  - network-policies.yaml

labels:
  - pairs: {app.kubernetes.io/name: headrace}
    includeSelectors: true

patches:
  - path: patches/every-pod.yaml
    target: {kind: Deployment|StatefulSet}
  - path: patches/every-service.yaml
    target: {kind: Deployment|StatefulSet, name: sampler|replay|learner|updater|evaluator|gateway}

replacements:  # so that the number of shards is stated once
  - source: {kind: StatefulSet, name: replay, fieldPath: spec.replicas}
    targets:
      - select: {annotationSelector: headrace/service}
        fieldPaths: ["spec.template.spec.containers.[name=main].env.[name=HEADRACE_SHARDS].value"]
