# kubectl apply -k k8s. What to train, and with which image, is set in base/kustomization.yaml.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [base]
