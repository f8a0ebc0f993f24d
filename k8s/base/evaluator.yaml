apiVersion: apps/v1
kind: Deployment
metadata: {name: evaluator}
spec:
  selector:
    matchLabels: {app.kubernetes.io/component: evaluator}
  template:
    metadata:
      labels: {app.kubernetes.io/component: evaluator}
    spec:
      containers:
        - name: main
          args: [evaluator]
          resources:
            requests: {cpu: 50m, memory: 300Mi}
          livenessProbe: {failureThreshold: 30}  # a simulator's slow step may keep the port from answering
