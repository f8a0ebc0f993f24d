apiVersion: apps/v1
kind: StatefulSet
metadata: {name: replay}
spec:
  replicas: 1  # the number of shards
  podManagementPolicy: Parallel
  serviceName: replay
  selector:
    matchLabels: {app.kubernetes.io/component: replay}
  template:
    metadata:
      labels: {app.kubernetes.io/component: replay}
    spec:
      containers:
        - name: main
          args: [replay, --index, $(SHARD)]
          env:
            - name: SHARD
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}}
          resources:
            requests: {cpu: 100m, memory: 512Mi}
          volumeMounts: [{name: replay, mountPath: /app/runs}]
  volumeClaimTemplates:
    - metadata: {name: replay}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 10Gi}}
