# It holds nothing that the services cannot publish again, so it has no volume.
apiVersion: apps/v1
kind: Deployment
metadata: {name: redis}
spec:
  strategy: {type: Recreate}  # two at once would split the run
  selector:
    matchLabels: {app.kubernetes.io/component: redis}
  template:
    metadata:
      labels: {app.kubernetes.io/component: redis}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: main
          image: redis:7
          command: [sh, -c, 'exec redis-server --save "" --requirepass "${REDISCLI_AUTH:?the Secret is empty}"']
          env:
            - {name: REDISCLI_AUTH, valueFrom: {secretKeyRef: {name: headrace, key: secret}}}
          resources:
            requests: {cpu: 50m, memory: 128Mi}
          readinessProbe:
            tcpSocket: {port: 6379}
            periodSeconds: 1
          livenessProbe:
            exec: {command: [sh, -c, redis-cli ping | grep -q PONG]}
            timeoutSeconds: 5
---
apiVersion: v1
kind: Service
metadata: {name: redis}
spec:
  selector: {app.kubernetes.io/component: redis}
  ports: [{port: 6379}]
