# A Ray cluster for Callsheet on AWS: `ray up cluster.yaml`. See docs/deployment.md.
cluster_name: callsheet
max_workers: 16
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    # The gateways and the supervisor run here, and need no CPU slot. All else runs on workers.
    resources: {CPU: 0}
    node_config:
      InstanceType: m7i.xlarge
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 150}}
  cpu:
    min_workers: 1
    max_workers: 8
    resources: {CPU: 4}
    node_config:
      InstanceType: m7i.xlarge
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 150}}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1, "accelerator_type:A10G": 1}
    node_config:
      InstanceType: g5.2xlarge
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 250}}

# secrets.env sets CALLSHEET_REDIS_URL, CALLSHEET_CHAIN_KEY, RAY_AUTH_TOKEN and what your tools need.
# That Redis is outside the cluster, so runs outlive the head and even `ray down`.
file_mounts:
  ~/callsheet/dist: ./dist
  ~/callsheet/secrets.env: ./deploy/secrets.env

cluster_synced_files: []

setup_commands:
  - chmod 600 ~/callsheet/secrets.env
  - pip install uv
  - uv venv --allow-existing --seed --python 3.11 ~/callsheet/venv
  # `ray up` runs its own commands through a login shell, which has to find this environment.
  - grep -q callsheet/venv ~/.bashrc || echo 'source ~/callsheet/venv/bin/activate' >> ~/.bashrc
  # Only a node with a GPU gets vLLM.
  - >-
    uv pip install --python ~/callsheet/venv --compile-bytecode --reinstall-package callsheet boto3 s3fs
    "$(ls ~/callsheet/dist/callsheet-*.whl)$(nvidia-smi -L >/dev/null 2>&1 && echo '[vllm]')"

head_start_ray_commands:
  - ray stop
  - >-
    set -a; source ~/callsheet/secrets.env; RAY_AUTH_MODE=token; set +a; ulimit -n 65536;
    ray start --head --port=6379 --object-manager-port=8076 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - >-
    set -a; source ~/callsheet/secrets.env; RAY_AUTH_MODE=token; set +a; ulimit -n 65536;
    ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076
