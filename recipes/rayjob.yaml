# A KubeRay job that trains base on four GPUs. NOT RUN ON KUBERNETES: see docs/cluster.md.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: kairos-pretrain
spec:
  entrypoint: >-
    python jobs/pretrain.py s3://BUCKET/corpus --out s3://BUCKET/base
    --recipe recipes/base.toml --workers 4 --device cuda
  backoffLimit: 3  # a lost head means a new cluster, on which the same command continues the run
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"
      template:
        spec:
          containers:
            - name: head
              image: &image REGISTRY/kairos-pretrain:TAG  # this checkout, installed, as the working directory
              envFrom: &credentials
                - secretRef:
                    name: kairos-s3  # AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_REGION
              resources:
                limits: {cpu: "4", memory: 16Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 1
        minReplicas: 1
        maxReplicas: 1
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: *image
                envFrom: *credentials
                resources:
                  limits: {cpu: "16", memory: 64Gi, nvidia.com/gpu: "4"}
