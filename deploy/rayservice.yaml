# Callsheet under KubeRay. The Secret `callsheet` holds CALLSHEET_REDIS_URL, CALLSHEET_CHAIN_KEY,
# CALLSHEET_API_KEY and what the project's tools need. See docs/deployment.md.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: callsheet
spec:
  serveConfigV2: |
    proxy_location: Disabled
    applications:
      - name: callsheet
        import_path: callsheet.serve.service:build
        route_prefix: null
        args: {project: /project, host: 0.0.0.0, port: 8000}
  serveService:
    spec:
      # By name, so that only the head, which alone has a port of this name, gets traffic.
      ports:
        - {name: serve, port: 8000, targetPort: serve}
  rayClusterConfig:
    rayVersion: "2.61.0"
    enableInTreeAutoscaling: true
    autoscalerOptions: {version: v2, idleTimeoutSeconds: 300}
    authOptions: {mode: token}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          containers:
            - name: ray-head
              image: callsheet:cpu
              env:
                # So that `engine: auto` chooses vLLM while the GPU group is still at zero.
                - {name: CALLSHEET_GPUS, value: "1"}
              envFrom:
                - secretRef: {name: callsheet}
              ports:
                - {name: gcs-server, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
                - {name: serve, containerPort: 8000}
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {cpu: "2", memory: 8Gi}
    workerGroupSpecs:
      - groupName: cpu
        replicas: 1
        minReplicas: 1
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: ray-worker
                image: callsheet:cpu
                envFrom:
                  - secretRef: {name: callsheet}
                # KubeRay's own probe would ask Serve's proxy, which is off.
                readinessProbe: &raylet
                  exec:
                    command: [bash, -c, "wget -T 2 -q -O- http://localhost:52365/api/local_raylet_healthz | grep success"]
                  timeoutSeconds: 3
                resources:
                  requests: {cpu: "4", memory: 8Gi}
                  limits: {cpu: "4", memory: 8Gi}
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: ray-worker
                image: callsheet:gpu
                envFrom:
                  - secretRef: {name: callsheet}
                readinessProbe: *raylet
                resources:
                  requests: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}
                  limits: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}
