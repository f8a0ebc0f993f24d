apiVersion: apps/v1
kind: Deployment
metadata: {name: learner}
spec:
  selector:
    matchLabels: {app.kubernetes.io/component: learner}
  template:
    metadata:
      labels: {app.kubernetes.io/component: learner}
    spec:
      containers:
        - name: main
          args: [learner]
          resources:
            requests: {cpu: 250m, memory: 512Mi}
