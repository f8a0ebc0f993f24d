# Gives each learner a GPU. Build its image with: docker build --build-arg TORCH=cu130 -t headrace:0.1.0-cuda .
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base]
images:
  - {name: headrace-cuda, newName: headrace, newTag: 0.1.0-cuda}  # set its registry here
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: learner}
      spec:
        strategy: {type: Recreate}  # the old pod holds the GPU that the new one needs
        template:
          spec:
            tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
            containers:
              - name: main
                image: headrace-cuda
                args: [learner, --set, device=cuda]
                resources:
                  requests: {memory: 4Gi}
                  limits: {nvidia.com/gpu: 1}
