apiVersion: apps/v1
kind: StatefulSet
metadata: {name: prometheus}
spec:
  serviceName: prometheus
  selector:
    matchLabels: {app.kubernetes.io/component: prometheus}
  template:
    metadata:
      labels: {app.kubernetes.io/component: prometheus}
    spec:
      serviceAccountName: prometheus
      containers:
        - name: main
          image: prom/prometheus:v3.5.0
          resources:
            requests: {cpu: 50m, memory: 256Mi}
          readinessProbe:
            httpGet: {path: /-/ready, port: 9090}
          livenessProbe:
            httpGet: {path: /-/healthy, port: 9090}
            timeoutSeconds: 5
          volumeMounts:
            - {name: config, mountPath: /etc/prometheus}
            - {name: metrics, mountPath: /prometheus}
      volumes: [{name: config, configMap: {name: prometheus}}]
  volumeClaimTemplates:
    - metadata: {name: metrics}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 5Gi}}
---
apiVersion: v1
kind: Service
metadata: {name: prometheus}
spec:
  selector: {app.kubernetes.io/component: prometheus}
  ports: [{port: 9090}]
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: prometheus}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: prometheus}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: prometheus}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: prometheus}
subjects: [{kind: ServiceAccount, name: prometheus}]
