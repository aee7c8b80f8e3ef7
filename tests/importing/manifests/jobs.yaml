apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: train
spec:
  entrypoint: python train.py --out "$OUT" && echo done
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600
  activeDeadlineSeconds: 3600
  backoffLimit: 2
  entrypointNumCpus: 0.5
  runtimeEnvYAML: |
    working_dir: https://example.com/code.zip
    pip: [torch]
    env_vars: {ANSWER: "y", RATE: "1e3"}
  submitterPodTemplate:
    spec:
      restartPolicy: Never
      containers:
      - {name: submit, image: "rayproject/ray:2.61.0"}
  rayClusterSpec:
    headGroupSpec:
      template:
        spec:
          imagePullSecrets:
          - name: registry
          containers:
          - {name: ray-head, image: "rayproject/ray:2.61.0"}
---
apiVersion: ray.io/v1alpha1
kind: RayJob
metadata:
  name: report
spec:
  entrypoint: python report.py
  clusterSelector:
    ray.io/cluster: analytics
