apiVersion: apps/v1
kind: Deployment
metadata:
  name: transom
spec:
  # One replica, which lets go of the volume before the next takes it.
  strategy:
    rollingUpdate:
      maxUnavailable: 1
      maxSurge: 0
  template:
    spec:
      nodeSelector:
        kubernetes.io/os: linux
        kubernetes.io/arch: arm64
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: transom
      # The Service's links would arrive as TRANSOM_* variables, among the settings.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # 5 s for the endpoint's removal to spread, then up to 30 s of draining.
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: transom
          image: transom
          ports:
            - name: http
              containerPort: 8000
            - name: grpc
              containerPort: 8001
          env:
            - name: TRANSOM_API_KEYS
              valueFrom:
                secretKeyRef:
                  name: transom
                  key: api-keys
            - name: TRANSOM_STORE
              value: /var/lib/transom
            - name: TRANSOM_GRPC_PORT
              value: "8001"
          # The thread budget follows the CPU limit, and the byte budget the memory limit.
          resources:
            requests:
              cpu: "2"
              memory: 4Gi
              ephemeral-storage: 1Gi
            limits:
              cpu: "2"
              memory: 4Gi
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 3
            failureThreshold: 2
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 3
          lifecycle:
            preStop:
              sleep: { seconds: 5 }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: tmp
              mountPath: /tmp
            - name: store
              mountPath: /var/lib/transom
      volumes:
        - name: tmp
          emptyDir: {}
        - name: store
          persistentVolumeClaim:
            claimName: transom-store
