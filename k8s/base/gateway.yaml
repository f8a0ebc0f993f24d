apiVersion: apps/v1
kind: Deployment
metadata: {name: gateway}
spec:
  replicas: 0  # k8s/overlays/gateway starts it
  strategy: {type: Recreate}  # a new one reads its clients' seq from replay, so the old one must have handed in its steps
  selector:
    matchLabels: {app.kubernetes.io/component: gateway}
  template:
    metadata:
      labels: {app.kubernetes.io/component: gateway}
    spec:
      containers:
        - name: main
          args: [gateway, --set, gateway.port=8765]
          env:
            - {name: HEADRACE_TOKEN, valueFrom: {secretKeyRef: {name: headrace-token, key: token, optional: true}}}
          ports: [{name: clients, containerPort: 8765}]
          resources:
            requests: {cpu: 100m, memory: 300Mi}
---
apiVersion: v1
kind: Service
metadata: {name: gateway}
spec:
  selector: {app.kubernetes.io/component: gateway}
  ports: [{port: 8765}]
