# A StatefulSet, because a Deployment would run two updaters while it rolls.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: updater}
spec:
  podManagementPolicy: Parallel  # or a pod with a wrong config would block the corrected one
  serviceName: updater
  selector:
    matchLabels: {app.kubernetes.io/component: updater}
  template:
    metadata:
      labels: {app.kubernetes.io/component: updater}
    spec:
      containers:
        - name: main
          args: [updater]
          resources:
            requests: {cpu: 250m, memory: 512Mi}
          volumeMounts: [{name: runs, mountPath: /app/runs}]
  volumeClaimTemplates:
    - metadata: {name: runs}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 2Gi}}
