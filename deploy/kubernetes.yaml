# Three hosts in one consumer group. This file has not been run on a cluster. It needs an admin token:
#
#   kubectl create secret generic headrace-admin --from-literal=token="$(openssl rand -hex 16)"
apiVersion: v1
kind: ConfigMap
metadata:
  name: orders-flow
data:
  flow.yaml: |
    name: orders
    sources:
      events:
        kafka: {brokers: "${BROKERS}", topics: [orders], group: orders}
    processors:
      fresh:
        from: events
        plugin: dedupe
        partition-by: .id
        with: {key: .id, window: 1h}
        drop: [duplicate]
    sinks:
      publish:
        from: fresh
        kafka: {brokers: "${BROKERS}", topic: orders-clean}
      dead:
        kafka: {brokers: "${BROKERS}", topic: orders-dead}
    # In a topic, so that a pod's disk holds nothing that cannot be lost.
    failures: dead
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: orders
spec:
  replicas: 3
  selector:
    matchLabels: {app: orders}
  template:
    metadata:
      labels: {app: orders}
    spec:
      # More than the drain (30 s) and the last commit (10 s).
      terminationGracePeriodSeconds: 45
      securityContext: {runAsNonRoot: true, fsGroup: 10001}
      containers:
        - name: headrace
          image: headrace
          imagePullPolicy: IfNotPresent
          env:
            - {name: BROKERS, value: "kafka:9092"}
            - {name: HEADRACE_ADMIN, value: "0.0.0.0:8080"}
            - name: HEADRACE_ADMIN_TOKEN
              valueFrom:
                secretKeyRef: {name: headrace-admin, key: token}
          ports:
            - {name: metrics, containerPort: 8080}
          # It answers while plugins compile, so no startup probe is needed.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          # A rolling update waits for this before it stops the next old pod.
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 768Mi}
          securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false}
          volumeMounts:
            - {name: flow, mountPath: /flow, readOnly: true}
            - {name: data, mountPath: /data}
      volumes:
        - name: flow
          configMap: {name: orders-flow}
        - name: data
          emptyDir: {}
---
# It lists every pod for Prometheus, including those that are not ready.
apiVersion: v1
kind: Service
metadata:
  name: orders-metrics
  labels: {app: orders}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: orders}
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
