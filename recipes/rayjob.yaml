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
  shutdownAfterJobFinishes: true  # frees the GPUs; the logs stay on the volume below
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token  # Ray starts only with a token, which KubeRay (1.5.1 or later) then gives to every pod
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
              env: &pod
                - name: POD_NAME
                  valueFrom: {fieldRef: {fieldPath: metadata.name}}
              volumeMounts: &logs
                - {name: logs, mountPath: /tmp/ray, subPathExpr: "$(POD_NAME)"}
              resources:
                limits: {cpu: "4", memory: 16Gi}
          volumes: &volumes
            - name: logs
              persistentVolumeClaim: {claimName: kairos-logs}  # ReadWriteMany; a folder for each pod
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
                env: *pod
                volumeMounts: *logs
                resources:
                  limits: {cpu: "16", memory: 64Gi, nvidia.com/gpu: "4"}
            volumes: *volumes
