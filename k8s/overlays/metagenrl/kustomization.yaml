# The paper's 20 agents, with a learner for each. Its disks' sizes hold only on the first apply.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base]
configMapGenerator:
  - name: headrace-run
    behavior: merge
    literals: [HEADRACE_CONFIG=configs/metagenrl-paper.yaml]
replicas:
  - {name: learner, count: 20}
patches:
  - target: {kind: Deployment, name: learner}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/resources, value: {requests: {cpu: 1, memory: 1Gi}}}
  - target: {kind: StatefulSet, name: updater}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/resources, value: {requests: {cpu: 1, memory: 2Gi}}}
      - {op: replace, path: /spec/volumeClaimTemplates/0/spec/resources/requests/storage, value: 4Gi}
  - target: {kind: StatefulSet, name: replay}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/resources, value: {requests: {cpu: 500m, memory: 2Gi}}}
      - {op: replace, path: /spec/volumeClaimTemplates/0/spec/resources/requests/storage, value: 4Gi}
