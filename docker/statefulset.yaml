# One server with its pool on a persistent volume. Push the image to your registry, name it below, and:
#   kubectl create secret generic dewar --from-literal=password.conf='requirepass YOUR-PASSWORD'
#   kubectl apply -f docker/statefulset.yaml
# Replicas are separate caches, dewar-0.dewar and so on: never balance one client across them.
apiVersion: v1
kind: Service
metadata:
  name: dewar
spec:
  clusterIP: None
  selector: {app: dewar}
  ports:
    - {name: redis, port: 6379}
    - {name: metrics, port: 9121}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: dewar
spec:
  serviceName: dewar
  replicas: 1
  selector:
    matchLabels: {app: dewar}
  template:
    metadata:
      labels: {app: dewar}
    spec:
      # A clean stop writes the whole pool to disk, so that another node can trust it.
      terminationGracePeriodSeconds: 120
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: dewar
          image: registry.example.com/dewar
          args: ["--pool-size", "1gb", "--dram-size", "256mb", "--metrics-port", "9121"]
          ports:
            - {name: redis, containerPort: 6379}
            - {name: metrics, containerPort: 9121}
          # The pool's pages count towards the memory limit. With less, reads go to the disk.
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {cpu: "2", memory: 2Gi}
          readinessProbe:
            httpGet: {path: /ready, port: metrics}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /live, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: pool, mountPath: /data}
            - {name: password, mountPath: /etc/dewar/conf.d, readOnly: true}
      volumes:
        - name: password
          secret: {secretName: dewar}
  volumeClaimTemplates:
    - metadata:
        name: pool
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 2Gi}
