# A cluster with all that import has to take apart, and what it refers to.
apiVersion: v1
kind: ConfigMap
metadata:
  name: scripts
data:
  warm-up.sh: |
    echo "warming ${HOME}" \
      'twice'
---
apiVersion: v1
kind: Secret
metadata:
  name: store
stringData:
  password: not-a-real-password
---
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: analytics
  labels:
    team: data
  annotations:
    example.com/owner: Zoë
spec:
  rayVersion: "2.61.0"
  enableInTreeAutoscaling: true
  autoscalerOptions:
    idleTimeoutSeconds: 120
  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams:
      num-cpus: "0"
      node-ip-address: $POD_IP
    template:
      spec:
        imagePullSecrets: &pull
        - name: registry
        containers:
        - name: head
          image: &image rayproject/ray:2.61.0
          env:
          - {name: REGION, value: north}
          - name: POD_IP
            valueFrom: {fieldRef: {fieldPath: status.podIP}}
          - {name: ADDRESS, value: "$(POD_IP):8000"}
          - {name: LAST, value: "1"}
          ports:
          - {containerPort: 8265, name: dashboard}
          resources:
            requests: {cpu: 1, memory: 2Gi}
            limits: {cpu: 1000m, memory: 4Gi}
          volumeMounts:
          - {name: scripts, mountPath: /scripts}
        - name: log-shipper
          image: busybox:1.36
        volumes:
        - name: scripts
          configMap: {name: scripts, defaultMode: 0755}
        - name: scratch
          emptyDir: {}
  workerGroupSpecs:
  - groupName: gpu
    minReplicas: 0
    maxReplicas: 4
    rayStartParams:
      resources: '"{\"slots\": 2}"'
    template:
      metadata:
        labels: {tier: gpu}
      spec:
        imagePullSecrets: *pull
        nodeSelector: {pool: gpu}
        tolerations:
        - {key: nvidia.com/gpu, operator: Exists}
        containers:
        - name: ray-worker
          image: *image
          env:
          - name: PASSWORD
            valueFrom: {secretKeyRef: {name: store, key: password}}
          - {name: REGION, value: north}
          resources:
            requests: &size {cpu: 4, memory: 16Gi, nvidia.com/gpu: 1}
            limits: *size
