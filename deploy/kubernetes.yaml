# Replicas on a PostgreSQL database of yours. docs/deployment.md says how to make the Secret and name your image.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: virtface
spec:
  replicas: 2
  # A replica of the earlier release would ignore settings that it does not know, such as require_liveness.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: virtface}
  template:
    metadata:
      labels: {app.kubernetes.io/name: virtface}
    spec:
      # They would set VIRTFACE_PORT and other variables that begin as the settings do.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # The pause before the stop, then VIRTFACE_TIMEOUT for requests in flight, and a margin.
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: virtface}
      containers:
        - name: virtface
          image: registry.example.com/virtface:0.2.0
          ports:
            - {name: http, containerPort: 8000}
          env:
            - name: VIRTFACE_DATABASE_URL
              valueFrom:
                secretKeyRef: {name: virtface, key: database-url}
            - name: VIRTFACE_API_KEY
              valueFrom:
                secretKeyRef: {name: virtface, key: api-key}
            - {name: VIRTFACE_MODEL, value: sface}
            - {name: VIRTFACE_TIMEOUT, value: "30"}
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {cpu: "2", memory: 2Gi}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          # Not /readyz: restarting every replica would not mend the database.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 15
            timeoutSeconds: 10
          lifecycle:
            # Requests still arrive for a moment after a pod is told to stop.
            preStop:
              exec: {command: [sleep, "5"]}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        # Only copies of what the database holds.
        - name: data
          emptyDir: {sizeLimit: 2Gi}
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 64Mi}
---
apiVersion: v1
kind: Service
metadata:
  name: virtface
spec:
  selector: {app.kubernetes.io/name: virtface}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: virtface
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: virtface}
