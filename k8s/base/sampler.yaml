apiVersion: apps/v1
kind: Deployment
metadata: {name: sampler}
spec:
  selector:
    matchLabels: {app.kubernetes.io/component: sampler}
  template:
    metadata:
      labels: {app.kubernetes.io/component: sampler}
    spec:
      containers:
        - name: main
          args: [sampler]
          resources:
            requests: {cpu: 100m, memory: 300Mi}
          livenessProbe: {failureThreshold: 30}  # a simulator's slow step may keep the port from answering
---
# A sampler that waits on the limiter uses next to no CPU, so only samplers that are stepping call for more.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: sampler}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: sampler}
  minReplicas: 1
  maxReplicas: 16
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: AverageValue, averageValue: 800m}
  behavior:
    scaleUp: {stabilizationWindowSeconds: 60}  # start-up and a short warm-up do not count
    scaleDown: {selectPolicy: Disabled}  # or it would undo `kubectl scale` for samplers that wait for a simulator
