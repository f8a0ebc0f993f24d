# Nothing may connect to a Headrace pod but what is listed here; `kubectl port-forward` and probes are exempt.
# Outgoing connections are left open, since an env may need its simulator.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: headrace-closed}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: headrace}
  policyTypes: [Ingress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: headrace-store}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: headrace}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [redis]}
  ingress:
    - ports: [{port: 6379}]
      from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: headrace}
            matchExpressions:
              - {key: app.kubernetes.io/component, operator: In, values: [sampler, replay, learner, updater, evaluator, gateway]}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: headrace-replay}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: headrace}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [replay]}
  ingress:
    - ports: [{port: 5555}]
      from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: headrace}
            matchExpressions:
              - {key: app.kubernetes.io/component, operator: In, values: [sampler, gateway, learner]}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: headrace-updater}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: headrace}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [updater]}
  ingress:
    - ports: [{port: 5555}]
      from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: headrace}
            matchExpressions:
              - {key: app.kubernetes.io/component, operator: In, values: [learner]}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: headrace-clients}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: headrace}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [gateway]}
  ingress:
    - ports: [{port: 8765}]  # from anywhere, since the token guards it
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: headrace-metrics}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: headrace}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [sampler, replay, learner, updater, evaluator, gateway]}
  ingress:
    - ports: [{port: 9100}]
      from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: headrace}
            matchExpressions:
              - {key: app.kubernetes.io/component, operator: In, values: [prometheus]}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: headrace-queries}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: headrace}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [prometheus]}
  ingress:
    - ports: [{port: 9090}]
      from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: headrace}
            matchExpressions:
              - {key: app.kubernetes.io/component, operator: In, values: [grafana]}
